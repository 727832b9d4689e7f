//! What one QEMU was given.

use std::ffi::OsString;
use std::fmt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::os::qemu::{kernel_of, settings};

/// Paths are kept as `OsString`s, which need not be UTF-8 to be sent.
#[derive(Serialize, Deserialize)]
pub struct Invocation {
    /// The real QEMU, or a script around it.
    pub program: OsString,
    pub arguments: Vec<OsString>,
    /// Where it runs.
    pub directory: OsString,
}

impl Invocation {
    fn absolute(&self, path: impl AsRef<Path>) -> PathBuf {
        Path::new(&self.directory).join(path)
    }

    /// The file that `-kernel` gives.
    pub fn kernel(&self) -> Option<PathBuf> {
        kernel_of(&self.arguments).map(|path| self.absolute(path))
    }

    /// The files that it loads into memory before the guest starts, the kernel last.
    pub fn booted(&self) -> Vec<PathBuf> {
        let loaded = settings(&self.arguments).filter_map(|setting| {
            let mut properties = setting.properties().into_iter();
            match setting.name {
                "bios" => setting.value.map(Into::into),
                "device" if properties.next()?.1 == "loader" => {
                    properties.find(|(key, _)| key.as_deref() == Some("file")).map(|it| it.1)
                }
                _ => None,
            }
        });
        loaded.map(|file| self.absolute(file)).chain(self.kernel()).collect()
    }

    /// The regular files that it reads, such as kernels, firmware and disks, by absolute paths.
    pub fn files(&self) -> Vec<PathBuf> {
        const NOT_READ: [&str; 7] = ["D", "pidfile", "chardev", "trace", "d", "append", "name"];
        let mut files = Vec::new();
        for setting in settings(&self.arguments).filter(|it| !NOT_READ.contains(&it.name)) {
            let named = setting.properties().into_iter().filter_map(|(key, value)| {
                let is_file = |key: String| key.ends_with("file") || key.ends_with("filename");
                key.is_none_or(is_file).then_some(value)
            });
            for file in setting.value.map(Into::into).into_iter().chain(named) {
                let file = self.absolute(file);
                if file.is_file() && !files.contains(&file) {
                    files.push(file);
                }
            }
        }
        files
    }
}

/// Enough to tell it from the launcher's other QEMUs.
impl fmt::Display for Invocation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", Path::new(&self.program).file_name().unwrap_or_default().display())?;
        match self.kernel().or_else(|| self.files().pop()) {
            Some(file) => write!(f, " with {}", file.display()),
            None => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::os::qemu::words;

    #[test]
    fn files_are_found_in_any_option_and_from_qemus_own_directory() {
        let folder = tempfile::tempdir().unwrap();
        let read = ["k,1", "disk,2", "bare", "loaded", "node"].map(|name| folder.path().join(name));
        for file in read.iter().chain(&["log", "virtio"].map(|name| folder.path().join(name))) {
            std::fs::write(file, "").unwrap();
        }
        let arguments = words(
            "-kernel k,1 -drive if=virtio,file=disk,,2 -nographic bare -D log -initrd absent \
             -device loader,file=loaded -blockdev driver=raw,file.filename=node -bios k,1",
        );
        let qemu = Invocation { program: "kvm".into(), arguments, directory: folder.path().into() };
        assert_eq!(qemu.files(), read);
        assert_eq!(qemu.booted(), [3, 0, 0].map(|index| read[index].clone()));
        assert_eq!(qemu.kernel().as_ref(), Some(&read[0]));
    }
}
