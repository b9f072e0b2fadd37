FROM rust:1.95-slim-trixie AS build
WORKDIR /src
COPY . .
# The commit for --version to show, since .git is not copied.
ARG SOURCE_COMMIT
RUN cargo build --profile dist --locked \
 && strip target/dist/ratelimitd \
 && scripts/image-files target/dist/ratelimitd /image \
 && chown 65532:65532 /image/var/lib/ratelimitd

FROM scratch
COPY --from=build /image /
USER 65532:65532
WORKDIR /etc/ratelimitd
EXPOSE 8080 8081
# No ENV: a RATELIMITD_* variable would win over the Go service's own.
ENTRYPOINT ["/bin/entrypoint"]
