"""What is known of NumPy's arrays without computing on them: their headers, operators and error modes."""
