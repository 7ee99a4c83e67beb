# An image that knows nothing of weightpool.
FROM debian:12-slim
COPY demo-replica llama-server /app/
ENV NVIDIA_VISIBLE_DEVICES=all
ENTRYPOINT ["/app/llama-server"]
