"""Where engines run: the scheduler, the chat client, the vLLM supervisor and the GPUs."""
