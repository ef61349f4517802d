//! Compiles the gRPC definitions for the proto crate, without a system `protoc`.

use std::{env, error::Error, fs, path::PathBuf};

use prost::Message;

fn main() -> Result<(), Box<dyn Error>> {
    const PROTO_FILE: &str = "paddock/v1/paddock.proto";
    println!("cargo::rerun-if-changed={PROTO_FILE}");

    let descriptors = protox::compile([PROTO_FILE], ["."])?;
    let output_directory = PathBuf::from(env::var("OUT_DIR")?);
    fs::write(output_directory.join("descriptors.bin"), descriptors.encode_to_vec())?;
    tonic_prost_build::configure().bytes(".").boxed(".paddock.v1.Start.load_extensions").compile_fds(descriptors)?;
    Ok(())
}
