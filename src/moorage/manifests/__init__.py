"""Files that declare how things should be: reading them, planning and applying them, and exporting."""
