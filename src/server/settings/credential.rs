//! A token or signing key, given as text or kept in step with a file.

use std::{
    fs, future,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, ensure};
use arc_swap::ArcSwap;
use tokio::{task::spawn_blocking, time::sleep};
use tracing::{error, info};

use super::NamedToken;

/// A change is taken once two polls in a row agree, so that half a token is never in force.
const POLL_INTERVAL: Duration = Duration::from_millis(400);

/// Clones share the value.
#[derive(Clone)]
pub struct Credential {
    value: Arc<ArcSwap<String>>,
    source: CredentialSource,
}

#[derive(Clone)]
struct CredentialSource {
    flag: &'static str,
    file: Option<PathBuf>,
    kind: CredentialKind,
}

#[derive(Clone, Copy, PartialEq)]
enum CredentialKind {
    Key,
    /// It must fit an `Authorization` header.
    Token,
    NamedTokens,
}

impl Credential {
    /// A bearer token, from `flag` or from the file of its twin, which wins.
    pub fn token(
        flag: &'static str,
        text: Option<&str>,
        file: Option<&Path>,
    ) -> anyhow::Result<Option<Self>> {
        Self::new(CredentialSource { flag, file: file.map(Into::into), kind: CredentialKind::Token }, text)
    }

    /// Likewise, but any text will do.
    pub fn key(flag: &'static str, text: Option<&str>, file: Option<&Path>) -> anyhow::Result<Option<Self>> {
        Self::new(CredentialSource { flag, file: file.map(Into::into), kind: CredentialKind::Key }, text)
    }

    /// The text of a file that [`NamedToken::read_all`] accepts.
    pub fn named_tokens(flag: &'static str, file: Option<&Path>) -> anyhow::Result<Option<Self>> {
        Self::new(
            CredentialSource { flag, file: file.map(Into::into), kind: CredentialKind::NamedTokens },
            None,
        )
    }

    fn new(source: CredentialSource, text: Option<&str>) -> anyhow::Result<Option<Self>> {
        let value = match (&source.file, text) {
            (Some(file), _) => source.read(file)?,
            (None, Some(text)) => source.parse(text, source.flag)?,
            (None, None) => return Ok(None),
        };
        Ok(Some(Self { value: ArcSwap::from_pointee(value).into(), source }))
    }

    pub fn current(&self) -> Arc<String> {
        self.value.load_full()
    }

    /// Takes each new value from the file, for good. While the file is missing or invalid, the last value stays.
    /// Contents are compared, since file events miss the symlink swap by which a Secret is updated.
    pub async fn watch(credential: Option<Self>) {
        let Some((file, Self { value, source })) =
            credential.and_then(|it| Some((it.source.file.clone()?, it)))
        else {
            return future::pending().await;
        };
        let mut handled = Ok(String::clone(&value.load()));
        let mut last = handled.clone();
        loop {
            sleep(POLL_INTERVAL).await;
            let polled = source.clone();
            let file = file.clone();
            let Ok(read) = spawn_blocking(move || polled.read(&file)).await else { return };
            let read = read.map_err(|error| format!("{error:#}"));
            if read == last && read != handled {
                match &read {
                    Ok(new) => {
                        value.store(new.clone().into());
                        info!("{}-file reloaded", source.flag);
                    }
                    Err(error) => {
                        error!(error, "{}-file not reloaded; the last value stays in force", source.flag)
                    }
                }
                handled = read.clone();
            }
            last = read;
        }
    }
}

impl CredentialSource {
    fn read(&self, file: &Path) -> anyhow::Result<String> {
        let name = format!("{}-file {}", self.flag, file.display());
        self.parse(&fs::read_to_string(file).with_context(|| format!("cannot read {name}"))?, &name)
    }

    fn parse(&self, text: &str, name: &str) -> anyhow::Result<String> {
        let text = text.trim_start_matches('\u{feff}');
        if self.kind == CredentialKind::NamedTokens {
            return NamedToken::read_all(text).map(|_| text.to_owned()).with_context(|| format!("in {name}"));
        }
        let value = text.trim();
        ensure!(!value.is_empty(), "{name} is empty");
        ensure!(
            self.kind != CredentialKind::Token || value.bytes().all(|byte| byte.is_ascii_graphic()),
            "{name} must be one word of printable ASCII"
        );
        Ok(value.to_owned())
    }
}
