"""What a server does besides answering: writing, indexing and forwarding."""
