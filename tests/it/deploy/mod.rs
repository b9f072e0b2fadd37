//! The files under `deploy/`, and the Compose file.

mod apiserver;
mod chart;
mod chart_rules;
mod cluster;
mod compose;
mod containers;
mod data;
mod image;
mod istio;
mod layers;
mod manifests;
mod pod;
mod rolling;
mod sticky;
mod traffic;
mod upgrades;
