# DATA=/path/to/images RESULTS=/path/to/results docker compose -f docker/compose.yaml run --rm tfcyto doctor
services:
  tfcyto:
    build:
      context: ..
      dockerfile: docker/Dockerfile
    image: tfcyto
    user: "${HOST_USER:-1000:1000}"
    shm_size: 1gb  # for --workers
    volumes:
      - "${DATA:?Set DATA to the folder of your images}:/data:ro"
      - "${RESULTS:?Set RESULTS to a folder for the results}:/results"
      - weights:/weights
      - cache:/cache
    deploy:
      resources:
        reservations:
          devices:
            - driver: nvidia
              count: all
              capabilities: [gpu]

volumes:
  weights:
  cache:
