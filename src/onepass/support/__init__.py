"""What every layer may use: settings, hardware, locks and profiles."""
