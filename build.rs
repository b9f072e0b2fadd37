//! Compiles `proto/` without `protoc`, and says where the commit can be found. Only the server needs it.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=build.rs");
    #[cfg(feature = "server")]
    {
        locate_commit();
        protos::compile()?;
    }
    Ok(())
}

/// Tells `main.rs` the commit of a packaged crate, or that it may ask git.
///
/// Git is not watched here, since the library is recompiled whenever this script runs.
#[cfg(feature = "server")]
fn locate_commit() {
    println!("cargo::rustc-check-cfg=cfg(git_checkout)");
    if let Ok(package) = std::fs::read_to_string(".cargo_vcs_info.json") {
        let mut strings = package.split('"').skip(1).step_by(2);
        if let Some(commit) = strings.find(|&text| text == "sha1").and_then(|_| strings.next()) {
            println!("cargo::rustc-env=SOURCE_COMMIT={commit}");
        }
    } else if std::path::Path::new(".git").exists() {
        // Without this test, a copy inside another repository would take that one's commit.
        println!("cargo::rustc-cfg=git_checkout");
    }
}

#[cfg(feature = "server")]
mod protos {
    use std::{env, error::Error, fs, path::PathBuf};

    use prost::Message;
    use prost_types::{DescriptorProto, field_descriptor_proto::Type};

    const SERVED: &[&str] =
        &["envoy/service/ratelimit/v3/rls.proto", "envoy/service/rate_limit_quota/v3/rlqs.proto"];

    /// What we are a client of, and so keep out of reflection.
    const CALLED: &[&str] =
        &["envoy/service/discovery/v3/ads.proto", "ratelimit/config/ratelimit/v3/rls_conf.proto"];

    /// Envoy fills these messages' strings with a client's raw bytes. Decoding them as UTF-8 would
    /// fail the call, and a failed call is let through.
    const RAW_TEXT_MESSAGES: &[&str] =
        &["RateLimitRequest", "Entry", "RateLimitQuotaUsageReports", "BucketEntry"];

    pub fn compile() -> Result<(), Box<dyn Error>> {
        println!("cargo::rerun-if-changed=proto");

        // Reflection and JSON keep calling those fields strings, so that people can type them.
        let out_dir = PathBuf::from(env::var("OUT_DIR")?);
        fs::write(out_dir.join("descriptors.bin"), protox::compile(SERVED, ["proto"])?.encode_to_vec())?;

        let mut files = protox::compile([SERVED, CALLED].concat(), ["proto"])?;
        for file in &mut files.file {
            // prost would look in it for the comments of a map's entry, which has no source.
            file.source_code_info = None;
            file.message_type.iter_mut().for_each(retype_raw_text);
        }
        tonic_prost_build::configure()
            .build_transport(false)
            .bytes(".")
            .codec_path("crate::Codec")
            .include_file("protos.rs")
            .compile_fds(files)?;
        Ok(())
    }

    fn retype_raw_text(message: &mut DescriptorProto) {
        if RAW_TEXT_MESSAGES.contains(&message.name()) {
            // A map cannot have bytes for keys, so it becomes the list of entries that it is on the wire.
            message.options = None;
            for field in &mut message.field {
                if field.r#type() == Type::String {
                    field.set_type(Type::Bytes);
                }
            }
        }
        message.nested_type.iter_mut().for_each(retype_raw_text);
    }
}
