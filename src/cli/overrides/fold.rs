//! `overrides fold`, which puts old grants that never end into a few overrides.
//!
//! A fold lists its grants' ids, and an id counts once. So nothing changes for a caller at any step, and a run that
//! was cut short, or two at once, do no harm.

use std::{
    collections::{BTreeMap, HashMap},
    io::{self, Write},
    time::Duration,
};

use anyhow::Context;
use serde_json::{Value, json};

use super::path_of;
use crate::{
    cli::admin_client::AdminClient,
    engine::{
        clock,
        overrides::{MAX_JSON_BYTES, Override, OverrideFields, read_with_id},
    },
    server::api::admin::OverrideRow,
};

/// `rows` are the overrides to choose from.
pub fn fold(client: &AdminClient, rows: &[OverrideRow], older_than: Duration) -> anyhow::Result<()> {
    let before = clock::wall().minus(clock::micros(older_than)).to_timestamp();
    let mut by_place: HashMap<_, Vec<_>> = HashMap::new();
    for row in rows.iter().filter(|row| row.written <= before && is_lasting_grant(row)) {
        by_place.entry(Override::new(row.fields.clone())?.place()).or_default().push(row);
    }
    let mut grants = 0;
    let mut folds = 0;
    for mut rest in by_place.values().map(Vec::as_slice) {
        while !rest.is_empty() {
            let (fields, count) = fold_of_first(rest);
            let taken;
            (taken, rest) = rest.split_at(count.max(1));
            if count > 1 {
                replace(client, taken, &fields)
                    .with_context(|| format!("only {grants} grants were folded; run it again"))?;
                grants += count;
                folds += 1;
            }
        }
    }
    Ok(writeln!(
        io::stdout(),
        "folded {grants} grants into {folds} override{}",
        if folds == 1 { "" } else { "s" }
    )?)
}

fn is_lasting_grant(OverrideRow { fields, no_effect, .. }: &OverrideRow) -> bool {
    fields.add.is_some() && !fields.does_more_than_grant() && fields.until.is_none() && no_effect.is_none()
}

/// A fold of as many of the first grants as fit into one override, and their number.
fn fold_of_first(grants: &[&OverrideRow]) -> (OverrideFields, usize) {
    let mut fields = OverrideFields { folded: Some(BTreeMap::new()), ..grants[0].fields.only_place() };
    let mut bytes = fields.json().len();
    let fitting =
        grants.iter().map(|grant| (grant.id.clone(), grant.fields.add.unwrap_or(0))).take_while(|entry| {
            // As a list, it has a byte more than it takes in the map with its comma.
            bytes += json!(entry).to_string().len();
            bytes <= MAX_JSON_BYTES
        });
    let folded: BTreeMap<_, _> = fitting.collect();
    let count = folded.len();
    fields.folded = Some(folded);
    (fields, count)
}

/// Writes the fold, and then removes its grants. One that has been written again since it was read stays, and wins.
fn replace(client: &AdminClient, grants: &[&OverrideRow], fields: &OverrideFields) -> anyhow::Result<()> {
    let (id, _) = read_with_id(Override::object_in(fields.json().as_bytes())?)?;
    client.put::<Value>(&path_of(&id), fields)?;
    grants.iter().try_for_each(|grant| client.delete_if_unchanged(&path_of(&grant.id), grant.written))
}
