"""Identity (Keystone v3), as far as clients need it to log in and to find things."""
