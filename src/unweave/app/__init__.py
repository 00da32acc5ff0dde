"""The demo, and the Space that serves it. Nothing else imports gradio."""
