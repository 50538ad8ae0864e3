//! Looks up Unix users. The answer may come from a directory service, so these calls can block.

#![allow(unsafe_code)]

use std::{
    ffi::{CStr, CString, c_char, c_int},
    io, ptr,
};

use crate::messages::Identity;

/// Linux's `NGROUPS_MAX`.
const MOST_GROUPS: usize = 65_536;

#[derive(Debug, Clone, PartialEq)]
pub struct User {
    pub name: String,
    pub home: String,
    pub shell: String,
    pub identity: Identity,
}

impl User {
    pub fn named(name: &str) -> io::Result<Option<Self>> {
        let Ok(name) = CString::new(name) else { return Ok(None) };
        // SAFETY: `look_up` passes pointers that are valid for the call, and the length of the buffer.
        look_up(|entry, buffer, length, found| unsafe { libc::getpwnam_r(name.as_ptr(), entry, buffer, length, found) })
    }

    /// `None` where this process's user has no entry, as is common in containers.
    pub fn own() -> io::Result<Option<Self>> {
        let uid = rustix::process::geteuid().as_raw();
        // SAFETY: as in `named`.
        look_up(|entry, buffer, length, found| unsafe { libc::getpwuid_r(uid, entry, buffer, length, found) })
    }
}

fn look_up(
    call: impl Fn(*mut libc::passwd, *mut c_char, usize, *mut *mut libc::passwd) -> c_int,
) -> io::Result<Option<User>> {
    let mut buffer = vec![0; 64 << 10];
    // SAFETY: zeroes are a valid `passwd`.
    let (mut entry, mut found) = (unsafe { std::mem::zeroed::<libc::passwd>() }, ptr::null_mut());
    match call(&raw mut entry, buffer.as_mut_ptr(), buffer.len(), &raw mut found) {
        0 if !found.is_null() => {}
        0 | libc::ENOENT | libc::ESRCH => return Ok(None),
        errno => return Err(io::Error::from_raw_os_error(errno)),
    }
    let text = |field: *const c_char| {
        // SAFETY: a field that is set points to a string in `buffer`.
        if field.is_null() { String::new() } else { unsafe { CStr::from_ptr(field) }.to_string_lossy().into_owned() }
    };

    let (mut groups, mut count) = (vec![0; MOST_GROUPS], MOST_GROUPS as c_int);
    // SAFETY: `groups` has room for `count` entries.
    if unsafe { libc::getgrouplist(entry.pw_name, entry.pw_gid as _, groups.as_mut_ptr(), &raw mut count) } < 0 {
        return Err(io::Error::other("the user is in too many groups"));
    }
    let groups = groups[..count as usize].iter().map(|&group| group as _).collect();
    let identity = Identity { uid: entry.pw_uid, gid: entry.pw_gid, groups };
    Ok(Some(User { name: text(entry.pw_name), home: text(entry.pw_dir), shell: text(entry.pw_shell), identity }))
}
