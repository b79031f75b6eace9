# Given after compose.yaml, this runs the daemon on every NVIDIA card.
services:
  recurd:
    image: recurd:0.1.0-cuda
    build:
      target: cuda
    deploy:
      resources:
        reservations:
          devices:
            - {driver: nvidia, count: all, capabilities: [gpu]}
