//! A server without credentials, called by several Unix users. Only root can play them.

use std::{
    fs,
    os::unix::{
        fs::{MetadataExt, PermissionsExt},
        process::CommandExt,
    },
    process::Command,
};

use crate::support::{Done, Process, STOOK, Site, eventually};

/// Neither has a name.
const OWN: u32 = 54_321;
const OTHER: u32 = 54_322;

/// With a server that runs as `OWN`.
fn shared_machine(flags: &str) -> Option<(Site, Process)> {
    let site = Site::new();
    if fs::metadata(&site.folder).unwrap().uid() != 0 {
        eprintln!("skipped: only root can run commands as other users");
        return None;
    }
    fs::set_permissions(&site.folder, fs::Permissions::from_mode(0o755)).unwrap();
    std::os::unix::fs::chown(&site.folder, Some(OWN), None).unwrap();
    // Not `fs::copy`: a child that another test forks meanwhile would keep the copy open for writing.
    Done::of(site.program("cp").args([STOOK, "stook"]), "").expect(0);
    let server = site.spawn(&mut as_user(&site, OWN, &format!("serve --listen {} --http off {flags}", site.address)));
    eventually("the server listens", || server.log().contains("listening on"));
    Some((site, server))
}

fn as_user(site: &Site, user: u32, line: &str) -> Command {
    let mut command = site.program(site.path("stook").to_str().unwrap());
    command.args(line.split_whitespace()).uid(user).gid(user);
    command
}

fn actors(site: &Site) -> Vec<String> {
    let events = site.ok("events --output json");
    events.split("\"actor\"").skip(1).map(|rest| rest.split('"').nth(1).unwrap().into()).collect()
}

#[test]
fn only_the_servers_user_and_root_are_admins() {
    let Some((site, _server)) = shared_machine("") else { return };
    let run = |user, line| Done::of(&mut as_user(&site, user, line), "");
    run(OWN, "group create --name g --bundle CPU=1").expect(0);
    assert!(run(OTHER, "group list").expect(0).stdout.contains("pg-1"));
    for line in ["group remove g", "group create --bundle CPU=1", "namespace set a --quota CPU=1", "backup -"] {
        let refusal = run(OTHER, line).expect(1).stderr;
        let told = ["Unix user `54322` is a viewer", "only `54321` and root", "stook access init", "--insecure"];
        assert!(told.iter().all(|part| refusal.contains(part)), "{line}: {refusal}");
    }
    site.write("a.yaml", "nodes: [{name: a, resources: {CPU: 1}}]");
    let agent = site.spawn(&mut as_user(&site, OTHER, "agent --cluster a.yaml"));
    eventually("the agent says why it cannot join", || agent.log().contains("is a viewer"));
    site.ok("group remove g");
    assert_eq!(actors(&site), ["54321", "root"]);
}

#[test]
fn insecure_makes_every_user_an_admin_and_still_names_them() {
    let Some((site, _server)) = shared_machine("--insecure") else { return };
    Done::of(&mut as_user(&site, OTHER, "group create --bundle CPU=1"), "").expect(0);
    assert_eq!(actors(&site), ["54322"]);
}
