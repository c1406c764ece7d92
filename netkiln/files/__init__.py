"""Opens the files that users bring: archives, arrays and text. The CLI reads local files with the same code as a server."""
