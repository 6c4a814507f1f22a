FROM python:3.13-slim AS build
RUN python -m venv /opt/inferd
COPY pyproject.toml README.md /src/
COPY engine /src/engine
COPY service /src/service
RUN /opt/inferd/bin/pip install --no-cache-dir /src

FROM python:3.13-slim
RUN useradd --uid 10001 --create-home inferd && install -d -o inferd -g inferd /data
COPY --from=build /opt/inferd /opt/inferd
ENV PATH=/opt/inferd/bin:$PATH \
    INFERD_HOST=0.0.0.0 \
    INFERD_PORT=8000 \
    INFERD_STORE=/data \
    INFERD_CACHE_DIR=/data/compiled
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
