//! How much memory the process may take.

use std::{fs, path::Path};

const DEFAULT: usize = 512 << 20;
const LEAST: usize = 16 << 20;

/// cgroup v1 writes "no limit" as a number above this.
const NO_LIMIT: usize = usize::MAX / 4;

/// Reads a size as people, Kubernetes and Docker write it.
pub fn size(text: &str) -> Result<usize, &'static str> {
    const EXPECTED: &str = "expected a size of at least 16MiB, such as 512MiB or 2GiB";
    let text = text.trim().to_ascii_lowercase();
    let number = text.trim_end_matches(|letter: char| letter.is_ascii_alphabetic());
    let unit: u64 = match &text[number.len()..] {
        "" | "b" => 1,
        "k" | "kb" => 1_000,
        "m" | "mb" => 1_000_000,
        "g" | "gb" => 1_000_000_000,
        "t" | "tb" => 1_000_000_000_000,
        "ki" | "kib" => 1 << 10,
        "mi" | "mib" => 1 << 20,
        "gi" | "gib" => 1 << 30,
        "ti" | "tib" => 1 << 40,
        _ => return Err(EXPECTED),
    };
    let number: f64 = number.trim_end().parse().or(Err(EXPECTED))?;
    let bytes = (number * unit as f64) as usize;
    if bytes < LEAST { Err(EXPECTED) } else { Ok(bytes) }
}

/// The container's limit, if there is one.
pub fn default_size() -> usize {
    let membership = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    cgroup_limit(Path::new("/sys/fs/cgroup"), &membership).unwrap_or(DEFAULT)
}

/// The lowest limit of our cgroup and of those above it. In a container the mount's root is often our own cgroup,
/// and the folders that `membership` names are then missing.
fn cgroup_limit(mount: &Path, membership: &str) -> Option<usize> {
    let mut limits = Vec::new();
    for line in membership.lines() {
        let Some((controllers, group)) = line.split_once(':').and_then(|(_, rest)| rest.split_once(':'))
        else {
            continue;
        };
        let (root, file) = match controllers {
            "" => (mount.to_owned(), "memory.max"),
            _ if controllers.split(',').any(|name| name == "memory") => {
                (mount.join("memory"), "memory.limit_in_bytes")
            }
            _ => continue,
        };
        for group in Path::new(group.trim_start_matches('/')).ancestors() {
            let text = fs::read_to_string(root.join(group).join(file)).unwrap_or_default();
            limits.extend(text.trim().parse::<usize>().ok());
        }
    }
    limits.into_iter().filter(|&limit| limit < NO_LIMIT).min()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_are_read_as_people_write_them() {
        for text in ["512MiB", "512Mi", " 512 mib ", "0.5GiB", "536870912", "524288Ki"] {
            assert_eq!(size(text), Ok(512 << 20), "{text}");
        }
        assert_eq!([size("1G"), size("640MB")], [Ok(1_000_000_000), Ok(640_000_000)]);
        for text in ["", "512", "0", "-1GiB", "MiB", "inf", "NaN", "1,5GiB", "2 gallons", "80%"] {
            assert!(size(text).is_err(), "{text}");
        }
    }

    #[test]
    fn the_lowest_limit_above_our_cgroup_counts() {
        let limit = |membership, files: &[(&str, &str)]| {
            let mount = tempfile::tempdir().unwrap();
            for (path, text) in files {
                let path = mount.path().join(path);
                fs::create_dir_all(path.parent().unwrap()).unwrap();
                fs::write(path, text).unwrap();
            }
            cgroup_limit(mount.path(), membership)
        };
        assert_eq!(limit("0::/\n", &[("memory.max", "671088640\n")]), Some(640 << 20));
        assert_eq!(limit("0::/\n", &[("memory.max", "max\n")]), None);
        let nested =
            [("pod/memory.max", "2000\n"), ("pod/ours/memory.max", "max\n"), ("other/memory.max", "1\n")];
        assert_eq!(limit("0::/pod/ours\n", &nested), Some(2_000));

        let version_1 = "5:cpu,cpuacct:/docker/f00\n4:memory:/docker/f00\n0::/\n";
        assert_eq!(limit(version_1, &[("memory/memory.limit_in_bytes", "3000\n")]), Some(3_000));
        assert_eq!(limit(version_1, &[("memory/memory.limit_in_bytes", "9223372036854771712\n")]), None);
        assert_eq!(limit("", &[]), None);
    }
}
