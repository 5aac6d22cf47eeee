# docker compose -f compose.yaml -f etc/docker/compose.gpu.yaml up --build --detach
services:
  olmwatch:
    build:
      target: gpu
    shm_size: 8g # vLLM's processes talk through shared memory, and Docker gives 64 MB.
    deploy:
      resources:
        reservations:
          devices:
            - driver: nvidia
              count: all
              capabilities: [gpu]
