"""The lists of cases. `cases.py` explains the strings."""

from itertools import product

from benchmarks.cases import spell_shape

ARITHMETIC = ("add", "subtract", "multiply", "divide", "maximum", "minimum")


def original_grids():
    """The float32 grids on which MXNet's where, take, split and sum were measured."""
    planes = list(product((128, 512, 1024, 4096), repeat=2))
    small_planes = [plane for plane in planes if max(plane) <= 1024]
    for condition, plane in product(("float32", "bool"), planes):
        shape = spell_shape(*plane)
        yield f"where {condition}:{shape}:density=0.5 float32:{shape} float32:{shape}"
    for shape in planes + [(32, *plane) for plane in planes]:
        for axis, length in enumerate(shape):
            yield f"take float32:{spell_shape(*shape)} int32:{length // 2}:below={length} axis={axis}"
    for shape in small_planes + [(8, *plane) for plane in small_planes]:
        for axis, pieces in product(range(len(shape)), (2, 4, 8)):
            yield f"split float32:{spell_shape(*shape)} {pieces} axis={axis}"
    for shape in [*planes, (32, 256, 56, 56)]:
        yield f"add float32:{spell_shape(*shape)} float32:{spell_shape(*shape)}"


def small_calls(shape, bound):
    """Every operator on one shape, with indices below `bound`."""
    lengths = spell_shape(*shape)
    x, last = f"float32:{lengths}", len(shape) - 1
    for operator in ARITHMETIC:
        yield f"{operator} {x} {x}"
        yield f"{operator} {x} 2.5"
    yield f"where bool:{lengths} {x} {x}"
    yield f"where bool:{lengths} {x} 0.0"
    yield f"take {x} int64:{shape[-1]}:below={bound} axis={last}"
    yield f"take {x} 0 axis=0"
    yield f"take_along_axis {x} int64:{lengths}:below={bound} axis={last}"
    yield f"split {x} {min(2, shape[-1])} axis={last}"
    yield f"ascontiguousarray {x}:stepped"
    for operator in ("add_n", "concatenate", "stack"):
        yield f"{operator} {x}:list=3"


SMALL_SHAPES = [
    *[(1,), (1, 1), (1, 1, 1), (1, 1, 1, 1)],
    *[(10,), (2, 5), (1, 2, 5), (1, 2, 1, 5)],
    *[(1000,), (25, 40), (10, 10, 10), (2, 5, 10, 10)],
    *[(10_000,), (100, 100), (20, 20, 25), (10, 10, 10, 10)],
]
# Each holds about 2,000 smaller shapes, and every one of those is used once.
ENCLOSING_SHAPES = [(2000,), (45, 45), (13, 13, 13), (7, 7, 7, 7)]

HANDED_TO_NUMPY = """
add object:10 object:10
add float32:10:subclass float32:10:subclass
add float32:10:tolist float32:10:tolist
add float32:10 float32:10 dtype=float64
add 1.5 2.5
multiply complex64:10 complex64:10
divide longdouble:10 longdouble:10
where bool:10
where bool:10 object:10 object:10
take object:10 int64:5:below=10
take float32:10:subclass int64:5:below=10
take_along_axis object:10 int64:5:below=10 axis=0
concatenate object:10:list=3
stack object:10:list=3
ascontiguousarray object:10:stepped
"""

LAYOUTS_AND_TYPES = """
take uint8:256 uint8:1080x1920:below=256 axis=0
take uint8:1080x1920x3 int64:3:below=3:descending axis=2
where bool:1080x1920x1 uint8:1080x1920x3 uint8:1080x1920x3
add float32:100000x3 float32:3
add float16:1000x1000 float16:1000x1000
add float32:2048x2048:fortran float32:2048x2048
split uint8:1080x1920x3 3 axis=2
stack uint8:1080x1920:list=3 axis=2
take float32:70000x784:fortran int64:200:below=70000 axis=0
take float64:2000x3000:sliced int64:1500:below=3000:distinct:sorted axis=1
take int64:20000000x4 int64:10000000:below=20000000 axis=0
split float32:256x279x81 int64:95:below=279:distinct:sorted:tolist axis=1
concatenate float32:1x282240:list=64 axis=0
concatenate float32:4x62:list=10000 axis=0
take_along_axis float32:1x4x353x128 int64:1x4x353x128:below=4 axis=1
ascontiguousarray float32:32x56x56x64:axes=0231
ascontiguousarray float32:32x64x56x56:axes=0312
"""

PIPELINE_CASES = [
    "embedding float32:30522x768 float32:128x768 float32:2x768"
    " int64:32x128:below=30522 int64:32x128:below=2 bool:32x128:density=0.8",
    "attention_mask float32:4x12x512x512 bool:512x512:causal bool:4x512:density=0.8",
    "vegetation uint16:4096x4096 uint16:4096x4096 bool:4096x4096:density=0.2",
    "loader uint8:50000x32x32x3 int64:512:below=50000 float32:3 float32:3",
    "join float64:1000000 float64:1000000 int64:4000000:below=1000000:holes=0.1",
    "residuals float32:32x128x768 float32:32x128x768 float32:32x128x768 float32:32x128x768",
]
MORE_PIPELINE_CASES = [
    "diffusion float32:2048x2048",
    "wind float32:4x721x1440 float32:4x721x1440",
    "tariff float64:4000000",
    "momentum float32:4096x1024 float32:4096x1024 float32:4096x1024",
    "rms_norm float32:32x128x768 float32:32x128x768 float32:768",
    "composite uint8:1080x1920x3 uint8:1080x1920x3 uint8:1080x1920:below=256",
]

REDUCTIONS = """
row_sums int64:4000000x2
nearest_centre float64:1000000x2 float64:3x2
nanmean float64:2000x2000:nans=0.1 axis=0
nanmean float64:2000x2000:nans=0.1 axis=1
layer_norm float32:32x128x768:normal float32:768 float32:768
plain_rms_norm float32:32x128x768:normal float32:768
squared_error float64:4000000 float64:4000000
z_scores float64:100000x30
min_max_scale float32:4000x1000
l1_distances float64:300x200 float64:300x200
mean_pool float32:16x64x56x56
any_apart float32:4000000 float32:4000000
running_sum float64:2000x2000 axis=0
running_sum float64:2000x2000 axis=1
"""

MATH = """
softmax float32:3000x1000:normal axis=0
softmax float32:3000x1000:normal axis=1
gelu float32:3000x1000:normal
silu float32:3000x1000:normal
outer_exp_sum float64:2000:unit float64:2000:normal
haversine float64:1000000:unit float64:1000000:unit float64:1000000:unit float64:1000000:unit
black_scholes float64:1000000 float64:1000000 float64:1000000
log_sum_exp float32:3000x1000:normal
"""

MASKS_AND_EDGES = """
masked_add float64:4000000 float64:4000000 float64:4000000 bool:4000000
compress float64:4000000 bool:4000000:density=0.01
compress float64:4000000 bool:4000000:density=0.5
compress float64:4000000 bool:4000000:density=0.99
compress float32:500000x12 bool:500000
nonzero bool:4000000:density=0.01
nonzero bool:4000000:density=0.5
nonzero bool:4000000:density=0.99
laplacian_by_roll float64:2000x2000
laplacian_by_pad float64:2000x2000
laplacian_by_slices float64:2000x2000
lattice_streaming float32:9x600x1000
sample_volume float32:200x200x200 int64:2000000:below=200 int64:2000000:below=200 int64:2000000:below=200
bilinear_resize uint8:1080x1920x3 height=720 width=1280
event_image int64:2000000:below=200 int64:2000000:below=400 float32:2000000 height=200 width=400
weighted_count int64:2000000:below=10000 float64:2000000 bins=10000
pass_messages float32:20000x64 int64:200000:below=20000 int64:200000:below=20000
power_spectrum complex64:4000000
luma_and_chroma float32:1080x1920x3:unit
gradient float64:2000x2000
in_period datetime64[ms]:4000000 float64:4000000
"""

CHANGING_LENGTHS = """
concatenate float32:200x256:list=64:shortest=10
axpy float64:1000000:shortest=300000 float64:1000000:shortest=300000
take float32:50000x128 int64:8000:below=50000:shortest=2000 axis=0
layer_norm float32:2048x768:normal:shortest=64 float32:768 float32:768
softmax float32:2048x512:normal:shortest=64 axis=1
momentum float32:2048x512:shortest=64 float32:2048x512:shortest=64 float32:2048x512:shortest=64
laplacian_by_slices float64:2000x500:shortest=300
squared_error float64:1000000:shortest=300000 float64:1000000:shortest=300000
weighted_squares float32:2048x512:shortest=64 float32:2048x512:shortest=64
mean_gradient float32:2048x512:shortest=64 float32:2048x512:shortest=64
"""

PHOTOGRAPH, PLANE = "float64:600x800x3:unit", "float64:1000x1500:unit"
TABLE, SERIES = "float64:50000x30:unit", "float64:1500000:unit"

# Going by their source, these spend their time in NumPy's array operations.
LIBRARY_FUNCTIONS = f"""
skimage.color.rgb2hsv {PHOTOGRAPH}
skimage.color.hsv2rgb {PHOTOGRAPH}
skimage.color.rgb2xyz {PHOTOGRAPH}
skimage.color.xyz2lab {PHOTOGRAPH}
skimage.color.lab2lch {PHOTOGRAPH}
skimage.color.rgba2rgb float64:600x800x4:unit
skimage.color.deltaE_cie76 {PHOTOGRAPH} {PHOTOGRAPH}
skimage.color.deltaE_ciede2000 float64:300x400x3 float64:300x400x3
skimage.exposure.adjust_gamma {PLANE} 0.8
skimage.exposure.adjust_sigmoid {PLANE}
skimage.exposure.rescale_intensity {PLANE}
skimage.util.img_as_ubyte {PHOTOGRAPH}
skimage.util.img_as_float32 uint8:1080x1920x3:below=256
skimage.metrics.normalized_root_mse {PLANE} {PLANE}
skimage.restoration.denoise_tv_chambolle float64:512x512:unit max_num_iter=10
skimage.transform.integral_image {PLANE}
skimage.transform.downscale_local_mean {PLANE} (2,2)
scipy.special.softmax {PLANE} axis=1
scipy.special.logsumexp {PLANE} axis=1
scipy.stats.zscore {TABLE}
scipy.stats.skew {TABLE}
scipy.stats.gmean float64:50000x30
scipy.stats.entropy {PLANE} axis=1
scipy.integrate.simpson {PLANE}
scipy.integrate.cumulative_trapezoid {PLANE}
scipy.optimize.rosen_der {SERIES}
scipy.spatial.distance.braycurtis {SERIES} {SERIES}
sklearn.preprocessing.scale {TABLE}
sklearn.preprocessing.minmax_scale {TABLE}
sklearn.metrics.mean_absolute_error {SERIES} {SERIES}
sklearn.metrics.r2_score {SERIES} {SERIES}
sklearn.metrics.pairwise.paired_manhattan_distances {TABLE} {TABLE}
"""

COMPILED_LIBRARY_FUNCTIONS = f"""
skimage.color.rgb2gray {PHOTOGRAPH}
skimage.filters.gaussian {PLANE} sigma=2
skimage.filters.sobel {PLANE}
skimage.exposure.equalize_hist {PLANE}
scipy.signal.fftconvolve {PLANE} float64:15x15
scipy.stats.rankdata float64:200000
scipy.spatial.distance.cdist float64:1000x30 float64:1000x30
sklearn.metrics.pairwise.rbf_kernel float64:1000x30:unit float64:1000x30:unit
"""

LISTS = {
    "A": list(original_grids()),
    "B": [case for shape in SMALL_SHAPES for case in small_calls(shape, shape[-1])],
    "B-new": [case for shape in ENCLOSING_SHAPES for case in small_calls(shape, 1)],
    "B-handed": HANDED_TO_NUMPY.strip().splitlines(),
    "C": LAYOUTS_AND_TYPES.strip().splitlines(),
    "D": PIPELINE_CASES,
    "D-more": MORE_PIPELINE_CASES,
    "E-reduce": REDUCTIONS.strip().splitlines(),
    "E-math": MATH.strip().splitlines(),
    "F": MASKS_AND_EDGES.strip().splitlines(),
    "H": CHANGING_LENGTHS.strip().splitlines(),
    "L": LIBRARY_FUNCTIONS.strip().splitlines(),
    "L-compiled": COMPILED_LIBRARY_FUNCTIONS.strip().splitlines(),
}
TITLES = {
    "A": "the original grids",
    "B": "small calls, warm",
    "B-new": "small calls, a new shape on every call",
    "B-handed": "calls that are handed to NumPy",
    "C": "layouts and types",
    "D": "pipelines",
    "D-more": "stencils, several results, writes in place, a reduction",
    "E-reduce": "reductions and scans",
    "E-math": "math functions",
    "F": "masks, scatter and edges",
    "G": "NPBench's array programs",
    "G-loops": "NPBench's loop programs",
    "G-all": "all of NPBench",
    "H": "lengths that change on every call",
    "L": "unchanged functions of scikit-image, SciPy and scikit-learn",
    "L-compiled": "such functions whose time is in compiled code",
    "N": "loops that people write for Numba",
    "P": "whole programs in new processes",
}
