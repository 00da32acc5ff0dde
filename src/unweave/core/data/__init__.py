"""From files to documents to token windows; chat formatting; text that the subject samples."""
