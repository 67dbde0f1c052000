//! Recognises network file systems. A write-ahead log is coordinated through shared memory and file
//! locks, and neither is reliable on them.

use std::path::Path;

/// Returns the type of the file system, if the canonical `path` is on one that crosses a network.
#[cfg(target_os = "linux")]
pub(crate) fn network_type(path: &Path) -> Option<String> {
    // Unlike `statfs`, the mount table tells one FUSE file system from another.
    let mounts = std::fs::read("/proc/self/mounts").ok()?;
    network_mount(&String::from_utf8_lossy(&mounts), path).map(str::to_owned)
}

#[cfg(target_os = "linux")]
fn network_mount<'a>(mounts: &'a str, path: &Path) -> Option<&'a str> {
    const NETWORK_TYPES: &str = "afs beegfs ceph ceph-fuse cifs coda davfs gcsfuse gfs2 glusterfs \
        gpfs juicefs lustre nfs nfs4 ocfs2 rclone s3fs smb3 smbfs sshfs";
    let containing = mounts.lines().filter_map(|line| {
        let mut fields = line.split(' ').skip(1);
        let mount_point = fields.next()?.replace("\\040", " ").replace("\\134", "\\");
        path.starts_with(&mount_point).then_some((mount_point.len(), fields.next()?))
    });
    // Of two mounts at one point, `max_by_key` returns the later, which hides the earlier.
    let (_, kind) = containing.max_by_key(|(length, _)| *length)?;
    let name = kind.strip_prefix("fuse.").unwrap_or(kind);
    NETWORK_TYPES.split(' ').any(|known| known == name).then_some(kind)
}

/// Returns the type of the file system, if the canonical `path` is on one that crosses a network.
#[cfg(target_os = "macos")]
pub(crate) fn network_type(path: &Path) -> Option<String> {
    const MNT_LOCAL: u32 = 0x1000;
    let mount = rustix::fs::statfs(path).ok()?;
    let name = mount.f_fstypename.iter().take_while(|byte| **byte != 0);
    (mount.f_flags & MNT_LOCAL == 0).then(|| name.map(|byte| char::from(*byte as u8)).collect())
}

/// On Windows, the canonical path of a file on a share or a mapped drive is a UNC path.
#[cfg(not(any(target_os = "linux", target_os = "macos")))]
pub(crate) fn network_type(path: &Path) -> Option<String> {
    use std::path::{Component, Prefix};

    let Component::Prefix(prefix) = path.components().next()? else { return None };
    matches!(prefix.kind(), Prefix::UNC(..) | Prefix::VerbatimUNC(..)).then(|| "SMB".to_owned())
}

#[cfg(test)]
#[cfg(target_os = "linux")]
mod tests {
    use super::*;

    #[test]
    fn the_innermost_mount_decides_whether_a_file_is_on_the_network() {
        let mounts = "/dev/sda1 / ext4 rw 0 0\n\
                      auto /srv autofs rw 0 0\n\
                      files:/srv /srv nfs4 rw 0 0\n\
                      /dev/sdb1 /srv/local xfs rw 0 0\n\
                      me@files: /mnt/my\\040files fuse.sshfs rw 0 0\n\
                      overlay /containers fuse.fuse-overlayfs rw 0 0\n";
        for (path, kind) in [
            ("/srv/home/journal.db", Some("nfs4")),
            ("/mnt/my files/journal.db", Some("fuse.sshfs")),
            ("/srv/local/journal.db", None),
            ("/srv2/journal.db", None),
            ("/containers/journal.db", None),
        ] {
            assert_eq!(network_mount(mounts, Path::new(path)), kind, "{path}");
        }
    }
}
