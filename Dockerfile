FROM python:3.13-slim AS build
RUN python -m venv /opt/inferd
COPY pyproject.toml README.md /src/
COPY engine /src/engine
COPY service /src/service
RUN /opt/inferd/bin/pip install --no-cache-dir "/src[s3]"

# CUDA's libraries come as wheels, and the container runtime brings the driver.
FROM build AS build-cuda
ARG CUDA=cuda13
RUN /opt/inferd/bin/pip install --no-cache-dir "/src[$CUDA]"

FROM python:3.13-slim AS base
RUN useradd --uid 10001 --create-home inferd && install -d -o inferd -g inferd /data
# It writes only under /data and /tmp, so the root can be read-only.
ENV PATH=/opt/inferd/bin:$PATH \
    INFERD_HOST=0.0.0.0 \
    INFERD_PORT=8000 \
    INFERD_STORE=/data \
    INFERD_CACHE_DIR=/data/compiled \
    XDG_CACHE_HOME=/data/cache
# By number, so that Kubernetes can verify runAsNonRoot.
USER 10001
VOLUME /data
EXPOSE 8000
# http.client, since the image has no curl and urllib would follow proxy variables.
HEALTHCHECK --interval=15s --timeout=5s --start-period=120s CMD ["python", "-c", "\
import http.client, os, sys; \
probe = http.client.HTTPConnection('127.0.0.1', int(os.environ['INFERD_PORT'])); \
probe.request('GET', '/health/ready'); \
sys.exit(probe.getresponse().status != 200)"]
ENTRYPOINT ["inferd"]
CMD ["serve"]

FROM base AS cuda
COPY --from=build-cuda /opt/inferd /opt/inferd
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility \
    CUPY_CACHE_DIR=/data/kernels \
    INFERD_DEVICE=cuda

# Last, so that it is the default.
FROM base AS cpu
COPY --from=build /opt/inferd /opt/inferd
