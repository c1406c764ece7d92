# Targets: service, worker, service-cuda and worker-cuda. CUDA's libraries come as wheels, so all share one base.
FROM python:3.11-slim-bookworm AS build
ENV PIP_NO_CACHE_DIR=1 PIP_CONSTRAINT=/src/constraints.txt
WORKDIR /src
COPY pyproject.toml constraints.txt README.md LICENSE ./
COPY netkiln netkiln
COPY core core
COPY service service
COPY workers workers
RUN python -m venv /opt/netkiln

FROM build AS build-service
RUN /opt/netkiln/bin/pip install --no-cache-dir '.[service,s3,tracing,cpu]'

FROM build AS build-service-cuda
# constraints.txt holds the versions.
# hadolint ignore=DL3013
RUN /opt/netkiln/bin/pip install --no-cache-dir '.[service,s3,tracing,gpu]' 'onnxruntime-gpu[cuda,cudnn]'

FROM build AS build-worker
# PyTorch's default wheel holds gigabytes of CUDA. Set this to the index of its CPU wheels to leave those out.
ARG PIP_EXTRA_INDEX_URL=""
RUN /opt/netkiln/bin/pip install --no-cache-dir '.[workers,s3,tracing,cpu]'

FROM build AS build-worker-cuda
RUN /opt/netkiln/bin/pip install --no-cache-dir '.[workers,s3,tracing,gpu]'

FROM python:3.11-slim-bookworm AS run
RUN useradd --no-log-init --uid 10001 netkiln && install -d -o netkiln /var/lib/netkiln /var/lib/netkiln/artifacts
ENV PATH=/opt/netkiln/bin:$PATH NETKILN_HOME=/var/lib/netkiln NETKILN_LOG_FORMAT=json
USER 10001
ENTRYPOINT ["netkiln"]

FROM run AS worker-cuda
COPY --from=build-worker-cuda /opt/netkiln /opt/netkiln
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility
CMD ["worker"]

FROM run AS worker
COPY --from=build-worker /opt/netkiln /opt/netkiln
CMD ["worker"]

FROM run AS service-cuda
COPY --from=build-service-cuda /opt/netkiln /opt/netkiln
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility NETKILN_HOST=0.0.0.0
EXPOSE 50051 8080
CMD ["serve"]

FROM run AS service
COPY --from=build-service /opt/netkiln /opt/netkiln
ENV NETKILN_HOST=0.0.0.0
EXPOSE 50051 8080
CMD ["serve"]
