//! What a limit is called in the metrics, and in an override's `limit`.

use std::fmt::{self, Display, Write};

use super::RuleLimit;

impl RuleLimit {
    /// Its name within `list`. A limit with no name of its own there is called after its counter, so that
    /// changing its size keeps its label. `None` for an unlimited one.
    pub fn label(&self, list: &[Self]) -> Option<String> {
        let counter = self.counter_label()?;
        let namesakes = list.iter().filter(|it| (&it.name, it.dry_run) == (&self.name, self.dry_run));
        Some(match self.name.as_str() {
            "" => counter.to_string(),
            name if namesakes.count() > 1 => format!("{name}/{counter}"),
            name => name.to_owned(),
        })
    }

    /// Whether `text` is its name or its label. As in the metrics, the name of its plan may come first.
    pub fn is_called(&self, plan: Option<&str>, text: &str) -> bool {
        let within_plan = plan.and_then(|plan| text.strip_prefix(plan)?.strip_prefix('/'));
        [text].into_iter().chain(within_plan).any(|text| {
            let counter = match self.name.as_str() {
                "" => Some(text),
                name if name == text => return true,
                name => text.strip_prefix(name).and_then(|rest| rest.strip_prefix('/')),
            };
            counter.zip(self.counter_label()).is_some_and(|(text, label)| spells(label, text))
        })
    }

    /// Such as `fixed_window/60s` or `fixed_window/month/UTC/[org]`.
    fn counter_label(&self) -> Option<impl Display> {
        let limit = self.limit.as_ref()?;
        Some(fmt::from_fn(|f| {
            f.write_str(limit.algorithm.name())?;
            match limit.period.timezone_name() {
                _ if limit.is_concurrency() => {}
                _ if limit.period.is_lifetime() => f.write_str("/lifetime")?,
                None => write!(f, "/{}s", limit.period.seconds())?,
                Some(zone) => write!(f, "/{}/{zone}", limit.period.unit().name())?,
            }
            self.count_by
                .as_ref()
                .map_or(Ok(()), |count_by| write!(f, "/[{}]", count_by.key_names().join(",")))
        }))
    }
}

/// Compares without building the text, since calls do this.
fn spells(label: impl Display, text: &str) -> bool {
    struct Expected<'a>(&'a str);

    impl Write for Expected<'_> {
        fn write_str(&mut self, piece: &str) -> fmt::Result {
            self.0 = self.0.strip_prefix(piece).ok_or(fmt::Error)?;
            Ok(())
        }
    }

    let mut expected = Expected(text);
    write!(expected, "{label}").is_ok() && expected.0.is_empty()
}
