"""Opens the files that users bring: archives, arrays and text. The CLI and the servers share this code."""
