//! Who holds what, and who may take it back.

use crate::{
    Cluster, await_log,
    support::{Process, Site},
};

const UNTIL_STOPPED: &str = "trap 'exit 0' TERM; echo ready; while sleep 0.05; do :; done";

fn ids(site: &Site, line: &str) -> String {
    let list = site.json(line);
    let ids = list["leases"].as_array().unwrap().iter().map(|lease| lease["id"].as_str().unwrap());
    ids.collect::<Vec<_>>().join(" ")
}

#[test]
fn a_lease_outside_a_group_obeys_its_quota_and_a_drain() {
    let cluster = Cluster::new("");
    let site = &cluster.site;
    site.ok("namespace set team --quota GPU=1");
    let _job = cluster.start("-n team --resources GPU=1", UNTIL_STOPPED);
    assert_eq!(site.json("namespace list")["namespaces"][0]["reserved"]["GPU"], "1");
    let refusal = site.run("exec -n team --node n --resources GPU=1 -- true").expect(1).stderr;
    assert!(refusal.contains("quota of 1 and holds 1"), "{refusal}");
    site.ok("node drain n");
    assert!(site.run("exec --node n -- true").expect(1).stderr.contains("drained"));
}

#[test]
fn a_lease_is_shown_with_its_owner_who_or_an_admin_can_revoke_it() {
    let site = Site::new();
    site.ok("access init --access-dir access --host localhost");
    for (name, namespace) in [("ann", "team"), ("bob", "team"), ("eve", "other")] {
        site.ok(&format!(
            "access add {name} --access-dir access --role user --namespace {namespace} --token-to {name}"
        ));
    }
    std::fs::copy(site.path("access/admin.token"), site.path("admin")).unwrap();
    let _server = site.serve("--credentials access/credentials.yaml");
    site.write("n.yaml", "nodes: [{name: n, resources: {GPU: 2}}]");
    let _agent = site.start("--token-file admin agent --cluster n.yaml");
    site.ok("--token-file bob group create --name g --bundle GPU=1 --wait 30s");
    let start = |name: &str, flags: &str| -> Process {
        let job =
            site.spawn(site.command(&format!("--token-file {name} exec --node n {flags} -- sh -c")).arg(UNTIL_STOPPED));
        await_log(&job, "ready");
        job
    };
    let mut jobs = [start("ann", "--resources GPU=1"), start("bob", "--group g")];

    for (line, expected) in [
        ("admin lease list", "lease-1 lease-2"),
        ("ann lease list --node n", "lease-1 lease-2"),
        ("ann lease list --mine", "lease-1"),
        ("ann lease list --group g", "lease-2"),
        ("admin lease list --node elsewhere", ""),
        ("admin lease list --namespace other", ""),
        ("eve lease list", ""),
    ] {
        assert_eq!(ids(&site, &format!("--token-file {line}")), expected, "{line}");
    }
    let node = site.ok("--token-file admin node get n");
    assert!(node.lines().any(|line| line.starts_with("1 ") && line.ends_with(" ann")), "{node}");
    assert!(!site.ok("--token-file eve node get n").contains("ann"));
    assert!(site.run("--token-file bob plan --bundle GPU=1").expect(3).stdout.contains("`lease-1` of `ann`"));

    for (line, code, cause) in [
        ("bob lease revoke lease-1", 1, "only its owner `ann` or an admin"),
        ("eve lease revoke lease-1", 1, "lease-1: the lease has ended"),
        ("admin lease revoke lease-1 oops", 2, "oops"),
    ] {
        assert!(site.run(&format!("--token-file {line}")).expect(code).stderr.contains(cause), "{line}");
    }
    assert!(!site.ok("--token-file admin lease list").contains("REVOKED"));
    assert!(site.ok("--token-file ann lease revoke lease-1").starts_with("Revoked lease-1 of ann on n."));
    assert!(site.run("--token-file admin lease revoke lease-9 lease-2").expect(1).stdout.contains("Revoked lease-2"));
    assert_eq!(jobs.each_mut().map(|job| job.wait().code()), [Some(75); 2]);

    let events = site.ok("--token-file admin events");
    for (lease, asker) in [("`lease-1` of `ann`", "(asked by ann)"), ("`lease-2` of `bob`", "(asked by admin)")] {
        let is_it = |line: &str| line.contains("LEASE_REVOKED") && line.contains(lease) && line.ends_with(asker);
        assert!(events.lines().any(is_it), "{events}");
    }
    assert_eq!(site.ok("--token-file admin lease list"), "No leases.\n");
}
