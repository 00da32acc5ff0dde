"""From a conversation and a question to an answer, its control and its evidence."""
