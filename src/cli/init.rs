//! `ratelimitd init`: writes rules to start from.

use std::{
    fs::{self, File},
    io::{ErrorKind, Write, stdout},
    path::{Path, PathBuf},
    process::ExitCode,
};

use anyhow::Context;

use crate::engine::rules;

const EXAMPLE: &str = include_str!("../../config/example.yaml");
const EXAMPLE_TESTS: &str = include_str!("../../config/example.test.yaml");

/// Write example rules, their tests, and a schema for editors; never overwrites
#[derive(clap::Args)]
pub struct Init {
    /// The folder to write to
    #[arg(default_value = "config")]
    dir: PathBuf,
}

impl Init {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        fs::create_dir_all(&self.dir).with_context(|| format!("cannot create {}", self.dir.display()))?;
        // The tests would fail on rules that someone has made their own.
        let is_changed = fs::read(self.dir.join("example.yaml")).is_ok_and(|text| text != EXAMPLE.as_bytes());
        let tests = (!is_changed).then_some(("example.test.yaml", EXAMPLE_TESTS));
        let schema = rules::schema();
        for (name, text) in [("example.yaml", EXAMPLE), (".schema.json", &schema)].into_iter().chain(tests) {
            let path = self.dir.join(name);
            let is_new =
                write_new(&path, text).with_context(|| format!("cannot write {}", path.display()))?;
            // A closed pipe must not stop the next file from being written.
            let _ = writeln!(
                stdout(),
                "{} {}",
                if is_new { "wrote" } else { "kept the existing" },
                path.display()
            );
        }
        Ok(ExitCode::SUCCESS)
    }
}

/// `false` if something is there already.
fn write_new(path: &Path, text: &str) -> std::io::Result<bool> {
    let mut file = match File::create_new(path) {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => return Ok(false),
        outcome => outcome?,
    };
    // Half a file would be kept by the next run.
    file.write_all(text.as_bytes()).inspect_err(|_| drop(fs::remove_file(path)))?;
    Ok(true)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn writes_what_is_missing_and_keeps_what_is_there() {
        let temporary = tempfile::tempdir().unwrap();
        let dir = temporary.path().join("my rules/config");
        let read = |name| fs::read_to_string(dir.join(name)).unwrap();
        Init { dir: dir.clone() }.run().unwrap();
        assert_eq!(read("example.yaml"), EXAMPLE);

        fs::write(dir.join("example.yaml"), "domain: mine").unwrap();
        fs::remove_file(dir.join(".schema.json")).unwrap();
        fs::remove_file(dir.join("example.test.yaml")).unwrap();
        Init { dir: dir.clone() }.run().unwrap();
        assert_eq!(read("example.yaml"), "domain: mine");
        assert_eq!(read(".schema.json"), rules::schema());
        assert!(!dir.join("example.test.yaml").exists());
    }
}
