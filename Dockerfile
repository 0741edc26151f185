# The runtime image needs a C library at least as new as the build image's.
ARG BUILD_IMAGE=rust:1.95-slim-bookworm
ARG RUNTIME_IMAGE=debian:bookworm-slim

FROM ${BUILD_IMAGE} AS build
WORKDIR /src
COPY . .
ARG CARGO_TARGET_DIR=/cache/target
ARG PROFILE=release
RUN --mount=type=cache,target=/cache \
    cargo install --locked --profile "${PROFILE}" --path . --root /out \
    && mkdir /out/data

FROM ${RUNTIME_IMAGE}
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/ca-certificates.crt
COPY --from=build /out/bin/racemark /usr/local/bin/racemark
COPY --from=build --chown=65532:65532 /out/data /data
# A number, so that Kubernetes can tell that it is not root.
USER 65532:65532
WORKDIR /data
EXPOSE 8080
ENTRYPOINT ["/usr/local/bin/racemark"]
CMD ["serve", "--config", "/etc/racemark/racemark.toml"]
