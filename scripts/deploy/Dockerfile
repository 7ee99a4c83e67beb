# The keeper's image, which also hands weightpool to other images through `weightpool install`.
#
#   make dist && docker build -t weightpool -f scripts/deploy/Dockerfile build/dist
FROM debian:12-slim
# For a folder with the tarballs of several releases.
ARG VERSION=*
ADD weightpool-${VERSION}-linux-*.tar.gz /opt/
# The NVIDIA runtime mounts the driver for these. The keeper has to see every GPU of the pool.
ENV PATH=/opt/weightpool/bin:$PATH \
    WEIGHTPOOL_DIR=/run/weightpool \
    NVIDIA_VISIBLE_DEVICES=all \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility
ENTRYPOINT ["/opt/weightpool/bin/weightpool"]
CMD ["keep"]
