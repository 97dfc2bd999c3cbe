//! Sizes as people write them, and how much host memory this job has.

use std::fmt;
use std::fs::read_to_string;
use std::path::Path;
use std::str::FromStr;

pub const MIB: u64 = 1 << 20;
pub const GIB: u64 = 1 << 30;

/// A number of bytes. It prints rounded up, so that a printed need is enough as a budget.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Size(pub u64);

impl fmt::Display for Size {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.0 < 4 * GIB {
            return write!(formatter, "{}MiB", self.0.div_ceil(MIB));
        }
        write!(formatter, "{:.1}GiB", (self.0 as f64 / GIB as f64 * 10.0).ceil() / 10.0)
    }
}

impl FromStr for Size {
    type Err = String;

    fn from_str(text: &str) -> Result<Size, String> {
        let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
        let scale = match unit.to_ascii_lowercase().as_str() {
            "" | "b" => Some(1),
            "k" | "kib" => Some(1 << 10),
            "m" | "mib" => Some(MIB),
            "g" | "gib" => Some(GIB),
            "t" | "tib" => Some(1 << 40),
            "kb" => Some(1_000),
            "mb" => Some(1_000_000),
            "gb" => Some(1_000_000_000),
            "tb" => Some(1_000_000_000_000),
            _ => None,
        };
        match (number.trim().parse::<f64>(), scale) {
            (Ok(number), Some(scale)) if number >= 0.0 => Ok(Size((number * scale as f64) as u64)),
            _ => Err("expected a size such as 800MiB or 4GiB".into()),
        }
    }
}

/// The number after `key` in a file under /proc or /sys.
fn field(path: &Path, key: &str) -> Option<u64> {
    let text = read_to_string(path).ok()?;
    text.lines().find_map(|line| line.strip_prefix(key)?.split_whitespace().next()?.parse().ok())
}

/// The least room left under any control group that holds this process. Page cache counts as room.
fn control_group_room(root: &Path) -> Option<u64> {
    let groups = read_to_string(root.join("proc/self/cgroup")).ok()?;
    let room_in = |line: &str| {
        let (controllers, group) = line.split_once(':')?.1.split_once(':')?;
        let (mount, limit, used) = match controllers {
            "" => ("sys/fs/cgroup", "memory.max", "anon "),
            "memory" => ("sys/fs/cgroup/memory", "memory.limit_in_bytes", "total_rss "),
            _ => return None,
        };
        let rooms = Path::new(group.trim_start_matches('/')).ancestors().filter_map(|group| {
            let folder = root.join(mount).join(group);
            let used = field(&folder.join("memory.stat"), used).unwrap_or(0);
            Some(field(&folder.join(limit), "")?.saturating_sub(used))
        });
        rooms.min()
    };
    groups.lines().filter_map(room_in).min()
}

/// What Slurm granted, which not every cluster enforces through a control group. A grant of zero means the whole node.
fn slurm_grant(variable: impl Fn(&str) -> Option<u64>) -> Option<u64> {
    let cores = || variable("SLURM_CPUS_PER_TASK").or_else(|| variable("SLURM_CPUS_ON_NODE"));
    let per_core = || variable("SLURM_MEM_PER_CPU")?.checked_mul(cores().unwrap_or(1));
    let per_gpu = || variable("SLURM_MEM_PER_GPU")?.checked_mul(variable("SLURM_GPUS_ON_NODE").unwrap_or(1));
    variable("SLURM_MEM_PER_NODE").or_else(per_gpu).or_else(per_core).filter(|&grant| grant > 0)?.checked_mul(MIB)
}

/// The host memory that this job can use.
pub fn available() -> u64 {
    let free = field(Path::new("/proc/meminfo"), "MemAvailable:").map(|kibibytes| kibibytes << 10);
    let granted = slurm_grant(|name| std::env::var(name).ok()?.parse().ok());
    let limits = ["Max address space", "Max data size"].map(|name| field(Path::new("/proc/self/limits"), name));
    [free, control_group_room(Path::new("/")), granted, limits[0], limits[1]]
        .into_iter()
        .flatten()
        .min()
        .unwrap_or(u64::MAX)
}

/// The most memory that this process has had resident.
pub fn peak() -> u64 {
    field(Path::new("/proc/self/status"), "VmHWM:").unwrap_or(0) << 10
}

/// Gives the system what has been freed, before a stage whose mapped arrays could not use it again.
pub fn return_freed() {
    // SAFETY: mimalloc collects the calling thread's heap and the shared arenas, and touches nothing that is in use.
    let collect = || unsafe { libmimalloc_sys::mi_collect(true) };
    rayon::broadcast(|_| collect());
    collect();
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_parse_and_print() {
        assert_eq!("4GiB".parse(), Ok(Size(4 * GIB)));
        assert_eq!("1.5 g".parse(), Ok(Size(1536 * MIB)));
        assert_eq!("2MB".parse(), Ok(Size(2_000_000)));
        assert!("lots".parse::<Size>().is_err() && "-1G".parse::<Size>().is_err());
        assert_eq!(Size(MIB + 1).to_string(), "2MiB");
        assert_eq!(Size(5 * GIB + 1).to_string(), "5.1GiB");
    }

    #[test]
    fn the_tightest_enclosing_control_group_binds() {
        let root = tempfile::tempdir().unwrap();
        let write = |path: &str, text: &str| {
            let path = root.path().join(path);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, text).unwrap();
        };
        write("proc/self/cgroup", "0::/job/step\n");
        write("sys/fs/cgroup/job/step/memory.max", "max\n");
        assert_eq!(control_group_room(root.path()), None);
        write("sys/fs/cgroup/job/memory.max", "1000\n");
        write("sys/fs/cgroup/job/memory.stat", "anon 300\nfile 650\n");
        assert_eq!(control_group_room(root.path()), Some(700));
        write("proc/self/cgroup", "3:cpu:/\n4:memory:/seen/only/by/the/host\n");
        write("sys/fs/cgroup/memory/memory.limit_in_bytes", "500\n");
        assert_eq!(control_group_room(root.path()), Some(500));
    }

    #[test]
    fn slurm_grants_by_node_or_by_core() {
        let grant = |set: &[(&str, u64)]| slurm_grant(|name| Some(set.iter().find(|pair| pair.0 == name)?.1));
        assert_eq!(grant(&[("SLURM_MEM_PER_NODE", 2048)]), Some(2 * GIB));
        assert_eq!(grant(&[("SLURM_MEM_PER_CPU", 512), ("SLURM_CPUS_ON_NODE", 8)]), Some(4 * GIB));
        assert_eq!(
            grant(&[("SLURM_MEM_PER_CPU", 512), ("SLURM_CPUS_ON_NODE", 8), ("SLURM_CPUS_PER_TASK", 2)]),
            Some(GIB)
        );
        assert_eq!(grant(&[("SLURM_MEM_PER_GPU", 1024), ("SLURM_GPUS_ON_NODE", 3)]), Some(3 * GIB));
        assert_eq!(grant(&[("SLURM_MEM_PER_NODE", 0)]), None);
    }
}
