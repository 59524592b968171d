# From the repository's root: docker build --file deploy/Dockerfile --tag cartage .
FROM rust:1.95-slim-trixie AS build
WORKDIR /src
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry,sharing=locked \
    --mount=type=cache,target=/src/target,sharing=locked \
    cargo build --locked --release --no-default-features --features cluster,records --package cartage \
 && install --strip target/release/cartage /cartage

FROM debian:trixie-slim
# sftp:// runs ssh, which refuses a user without a passwd entry. A volume mounted on /jobs takes that folder's owner.
RUN apt-get update \
 && apt-get install --yes --no-install-recommends ca-certificates openssh-client \
 && rm -rf /var/lib/apt/lists/* \
 && useradd --uid 10001 --user-group --create-home cartage \
 && install --directory --owner cartage --group cartage /jobs
COPY --from=build /cartage /usr/local/bin/cartage
# A number, so that an orchestrator can tell that it is not root.
USER 10001
WORKDIR /home/cartage
# /tmp is often memory, and sorting a huge job's receipts takes tens of GiB.
ENV TMPDIR=/var/tmp
ENTRYPOINT ["cartage"]
CMD ["--help"]
