//! The image's entry point, for containers that were written for either of two images. In
//! envoyproxy/ratelimit's the arguments follow the program; in one with no entry point they name it.

use std::{
    env,
    ffi::OsString,
    os::unix::process::CommandExt,
    path::Path,
    process::{Command, ExitCode},
};

use crate::server::go_compat::is_set_up_for_go;

/// Becomes the program that the container asks for. `None` if we were started under another name.
pub fn run() -> Option<ExitCode> {
    let arguments: Vec<OsString> = env::args_os().collect();
    let (own_path, arguments) = arguments.split_first()?;
    let own_path = Some(Path::new(own_path)).filter(|path| path.ends_with("entrypoint"))?;

    if let Some((program, arguments)) = arguments.split_first() {
        // It returns only if that is no program, and so is an argument for the service.
        let _ = Command::new(program).args(arguments).exec();
    }
    let is_for_go = is_set_up_for_go(&env::vars_os().collect());
    let service = own_path.with_file_name(if is_for_go { "ratelimit" } else { "ratelimitd" });
    let error = Command::new(&service).args(arguments).exec();
    eprintln!("error: cannot start {}: {error}", service.display());
    Some(ExitCode::FAILURE)
}
