# The images, for linux/amd64 and linux/arm64. See docs/guide/install.md.
#
#   --target        tag
#   plain (default) VERSION
#   dcgm-3.x        VERSION-dcgm-3.x
#   dcgm-4.x        VERSION-dcgm-4.x
#   ascend          VERSION-ascend

# `source` compiles it. `prebuilt` takes target/image/ARCH/chipmedic, where ARCH is amd64 or arm64.
ARG BINARY=source
ARG RUST_IMAGE=rust:1.95-bookworm
ARG BASE_IMAGE=debian:12-slim
ARG DCGM3_IMAGE=nvidia/dcgm:3.3.9-1-ubuntu22.04
ARG DCGM4_IMAGE=nvidia/dcgm:4.5.2-1-ubuntu22.04

FROM ${RUST_IMAGE} AS source
WORKDIR /src
COPY Cargo.toml Cargo.lock ./
COPY crates crates
RUN cargo build --release --locked --bin chipmedic && cp target/release/chipmedic /chipmedic

FROM scratch AS prebuilt
ARG TARGETARCH
COPY target/image/${TARGETARCH}/chipmedic /chipmedic

FROM ${BINARY} AS binary

# Under the name of a program that it stands in for, it takes that program's flags.
FROM ${BASE_IMAGE} AS files
COPY --from=binary /chipmedic /files/usr/local/bin/chipmedic
COPY LICENSE /files/usr/share/doc/chipmedic/LICENSE
RUN cd /files/usr/local/bin && chmod 755 chipmedic && ln -s chipmedic gpu_health_monitor && ln -s chipmedic device-plugin
# The webhook needs root certificates, which Debian's slim image lacks. A base that has them keeps its own.
RUN roots=/etc/ssl/certs/ca-certificates.crt \
 && if [ ! -s $roots ]; then apt-get update && apt-get install -y --no-install-recommends ca-certificates; fi \
 && install -D -m 644 $roots /files$roots

FROM ${DCGM3_IMAGE} AS dcgm-3.x
USER root
COPY --from=files /files /
# Fails the build if this base's glibc is too old for the binary.
RUN chipmedic --version
ENTRYPOINT ["chipmedic"]
CMD ["run"]

FROM ${DCGM4_IMAGE} AS dcgm-4.x
USER root
COPY --from=files /files /
RUN chipmedic --version
ENTRYPOINT ["chipmedic"]
CMD ["run"]

FROM ${BASE_IMAGE} AS ascend
COPY --from=files /files /
# MindCluster's manifests for the Atlas 200I SoC call it by this name.
COPY deploy/image/start-on-soc /run_for_310P_1usoc.sh
# The driver's users, under the ids that it has for them on the host.
RUN groupadd --gid 1000 HwHiAiUser && groupadd --gid 1101 HwDmUser && groupadd --gid 1102 HwBaseUser \
 && useradd --uid 1102 --gid HwBaseUser --create-home --shell /usr/sbin/nologin HwBaseUser \
 && useradd --uid 1101 --gid HwDmUser --groups HwBaseUser,HwHiAiUser --create-home --shell /usr/sbin/nologin HwDmUser \
 && useradd --uid 1000 --gid HwHiAiUser --groups HwBaseUser,HwDmUser --create-home --shell /usr/sbin/nologin HwHiAiUser \
 && /bin/bash -c 'chipmedic --version'
ENV LD_LIBRARY_PATH=/usr/local/Ascend/driver/lib64:/usr/local/Ascend/driver/lib64/driver:/usr/local/Ascend/driver/lib64/common
ENTRYPOINT ["chipmedic"]
CMD ["run"]

FROM ${BASE_IMAGE} AS plain
COPY --from=files /files /
RUN chipmedic --version
ENTRYPOINT ["chipmedic"]
CMD ["run"]
