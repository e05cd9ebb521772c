"""The exchange of sealed letters through a folder or URL that nobody need trust."""
