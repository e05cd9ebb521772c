"""Models on disk: tensor files, and Hugging Face and PEFT folders."""
