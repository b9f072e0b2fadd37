use std::{env, process::ExitCode};

use tracing::warn;

use crate::{
    server::{
        app,
        settings::Settings,
        telemetry::{logs, panics},
    },
    store::SettingNames,
};

/// Answer rate-limit calls (the default command)
#[derive(clap::Args)]
pub struct Serve {
    #[command(flatten)]
    settings: Settings,
}

impl Serve {
    pub fn run(mut self, notes: &[String], is_drop_in: bool) -> anyhow::Result<ExitCode> {
        if is_drop_in {
            self.settings.store.names = SettingNames::GoService;
            self.settings.decision.is_drop_in = true;
        }
        logs::init_for_service(&self.settings.logs)?;
        panics::install_hook();
        notes.iter().for_each(|note| warn!("{note}"));
        if self.ignores_redis_url() {
            warn!(
                "REDIS_URL is set but not read, so this replica counts alone; set RATELIMITD_STORE, \
                 or start /bin/ratelimit to have the variables of envoyproxy/ratelimit read"
            );
        }
        super::block_on(app::serve(self.settings))
    }

    fn ignores_redis_url(&self) -> bool {
        let is_chosen = env::var_os("RATELIMITD_STORE").is_some()
            || env::args_os().any(|argument| argument.as_encoded_bytes().starts_with(b"--store"));
        self.settings.store.is_memory() && !is_chosen && env::var_os("REDIS_URL").is_some()
    }
}
