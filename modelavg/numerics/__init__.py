"""What knows no statistics and has several users. Arrays in, arrays out: no pandas."""
