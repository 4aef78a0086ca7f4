"""What every layer may use: settings, the platform, hardware, locks, records and profiles."""
