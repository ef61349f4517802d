//! Copies a file's owner, group, mode and extended attributes, which include its ACL, to its replacement.

use std::fs::File;
use std::io;
use std::os::unix::fs::{MetadataExt, fchown};

use rustix::buffer::spare_capacity;
use rustix::fs::{self, XattrFlags};
use rustix::io::Errno;

use crate::files::resolve::RegularFile;

/// The ID that a user namespace reports for every unmapped owner and group. The real ID cannot be copied.
const OVERFLOW_ID: u32 = 65534;
/// The kernel's limit on an attribute's value, and on the list of their names.
const XATTR_MAX_BYTES: usize = 64 << 10;

/// Fails if any attribute cannot be copied.
pub fn copy_attributes(from: &RegularFile, to: &File) -> io::Result<()> {
    let (uid, gid) = (from.metadata.uid(), from.metadata.gid());
    if uid == OVERFLOW_ID || gid == OVERFLOW_ID {
        return Err(Errno::OVERFLOW.into());
    }
    let target_metadata = to.metadata()?;
    if (target_metadata.uid(), target_metadata.gid()) != (uid, gid) {
        fchown(to, Some(uid), Some(gid))?;
    }
    let source_names = list_xattr_names(&from.file)?;
    // A new file inherits its directory's default ACL.
    for name in list_xattr_names(to)?.iter().filter(|name| !source_names.contains(name)) {
        fs::fremovexattr(to, name.as_slice())?;
    }
    for name in &source_names {
        let content = get_xattr(&from.file, name)?;
        // Setting a security label may be forbidden even if its value does not change.
        if get_xattr(to, name).as_ref() != Ok(&content) {
            fs::fsetxattr(to, name.as_slice(), &content, XattrFlags::empty())?;
        }
    }
    to.set_permissions(from.metadata.permissions())
}

fn list_xattr_names(file: &File) -> Result<Vec<Vec<u8>>, Errno> {
    let mut list = Vec::with_capacity(XATTR_MAX_BYTES);
    match fs::flistxattr(file, spare_capacity(&mut list)) {
        Ok(_) | Err(Errno::OPNOTSUPP) => {}
        Err(errno) => return Err(errno),
    }
    Ok(list.split(|byte| *byte == 0).filter(|name| !name.is_empty()).map(<[u8]>::to_vec).collect())
}

fn get_xattr(file: &File, name: &[u8]) -> Result<Vec<u8>, Errno> {
    let mut value = Vec::with_capacity(XATTR_MAX_BYTES);
    fs::fgetxattr(file, name, spare_capacity(&mut value))?;
    Ok(value)
}
