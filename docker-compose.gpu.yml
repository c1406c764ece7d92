# docker compose -f docker-compose.yml -f docker-compose.gpu.yml up --build
x-gpus: &gpus
  resources:
    reservations:
      devices: [{driver: nvidia, count: all, capabilities: [gpu]}]

services:
  service:
    build: {target: service-cuda}
    deploy: *gpus
  worker:
    build: {target: worker-cuda}
    deploy: *gpus
    shm_size: 1gb  # For NCCL, when a job has several devices.
