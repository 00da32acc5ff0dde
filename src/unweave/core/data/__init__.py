"""From documents to token windows; the record of what was trained on; chats; text that the subject samples."""
