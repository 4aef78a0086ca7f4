"""A small convolutional network, with layers and an optimiser written in NumPy, trained on made-up images."""

import numpy as np


class Adam:
    def __init__(self, shape):
        self.mean, self.square, self.steps = np.zeros(shape), np.zeros(shape), 0

    def update(self, weights, gradient):
        self.steps += 1
        self.mean = 0.9 * self.mean + 0.1 * gradient
        self.square = 0.999 * self.square + 0.001 * gradient**2
        weights -= 1e-3 * self.mean / (1 - 0.9**self.steps) / (np.sqrt(self.square / (1 - 0.999**self.steps)) + 1e-8)


class Dense:
    def __init__(self, inputs, outputs):
        self.weights, self.bias = np.random.randn(inputs, outputs) / np.sqrt(inputs), np.zeros(outputs)
        self.optimisers = Adam(self.weights.shape), Adam(outputs)

    def forward(self, x):
        self.shape, self.x = x.shape, x.reshape(len(x), -1)
        return self.x @ self.weights + self.bias

    def backward(self, gradient):
        onward = gradient @ self.weights.T
        self.optimisers[0].update(self.weights, self.x.T @ gradient)
        self.optimisers[1].update(self.bias, gradient.sum(axis=0))
        return onward.reshape(self.shape)


class Convolution:
    """3 x 3, as a dense layer on every patch."""

    def __init__(self, channels, filters):
        self.dense = Dense(9 * channels, filters)

    def forward(self, x):
        batch, height, width, _ = self.shape = x.shape
        padded = np.pad(x, ((0, 0), (1, 1), (1, 1), (0, 0)))
        patches = np.stack([padded[:, i : i + height, j : j + width] for i in range(3) for j in range(3)], axis=3)
        return self.dense.forward(patches.reshape(batch * height * width, -1)).reshape(batch, height, width, -1)

    def backward(self, gradient):
        batch, height, width, channels = self.shape
        patches = self.dense.backward(gradient.reshape(-1, gradient.shape[-1])).reshape(batch, height, width, 9, -1)
        padded = np.zeros((batch, height + 2, width + 2, channels))
        for k in range(9):
            i, j = divmod(k, 3)
            padded[:, i : i + height, j : j + width] += patches[:, :, :, k]
        return padded[:, 1:-1, 1:-1]


class Rectifier:
    def forward(self, x):
        self.x = x
        return np.where(x > 0, x, 0)

    def backward(self, gradient):
        return gradient * (self.x > 0)


class Dropout:
    def forward(self, x):
        self.kept = np.random.uniform(size=x.shape) > 0.25
        return x * self.kept / 0.75

    def backward(self, gradient):
        return gradient * self.kept / 0.75


class Network:
    def __init__(self, *layers):
        self.layers = layers

    def train_on_batch(self, x, labels):
        for layer in self.layers:
            x = layer.forward(x)
        odds = np.exp(x - x.max(axis=1, keepdims=True))
        odds /= odds.sum(axis=1, keepdims=True)
        expected = np.eye(10)[labels]
        gradient = (odds - expected) / len(labels)
        for layer in reversed(self.layers):
            gradient = layer.backward(gradient)
        return -np.mean(np.sum(expected * np.log(odds + 1e-12), axis=1))


def main(epochs=6, batch=128):
    np.random.seed(3)
    labels = np.random.randint(10, size=1200)
    images = np.random.rand(10, 10, 10, 1)[labels] + 0.5 * np.random.randn(len(labels), 10, 10, 1)
    network = Network(
        *(Convolution(1, 16), Rectifier(), Dropout()),
        *(Convolution(16, 24), Rectifier(), Dropout()),
        *(Dense(10 * 10 * 24, 96), Rectifier(), Dense(96, 10)),
    )
    losses = []
    for _ in range(epochs):
        for start in range(0, len(labels), batch):
            losses.append(network.train_on_batch(images[start : start + batch], labels[start : start + batch]))
    return losses, network.layers[-1].weights
