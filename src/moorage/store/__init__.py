"""Tables, migrations and the write lock. The only package that speaks SQL."""
