use crate::{await_node, support::Site, total};

#[test]
fn this_machine_is_detected_and_exec_finds_its_node() {
    let site = Site::new();
    let _server = site.serve("");
    let _agent = site.spawn(site.command("agent").env("CUDA_VISIBLE_DEVICES", ""));
    let node = await_node(&site, &stook_agent::host_name().unwrap(), |_| true);

    // The standard library also honours the quota and the affinity, but counts whole CPUs.
    let cpus: f64 = total(&node, "CPU").parse().unwrap();
    assert_eq!((cpus as usize).max(1), std::thread::available_parallelism().unwrap().get());
    assert!(total(&node, "memory").parse::<u64>().unwrap() > 1 << 26);
    assert_eq!(total(&node, "GPU"), "");
    assert_eq!(site.ok("exec --resources CPU=0.01 -- echo hello"), "hello\n");
}

#[test]
fn stated_values_take_the_place_of_detected_ones() {
    let site = Site::new();
    let _server = site.serve("");
    site.write("agent.yaml", "{type: big, address: 10.0.0.7, label: {zone: a}}");
    let line = "agent --config agent.yaml --name m --resources cpu=96,gpu=3 --resources rdma=4";
    let _agent = site.spawn(site.command(line).env("CUDA_VISIBLE_DEVICES", ""));
    let node = await_node(&site, "m", |_| true);
    assert_eq!(["CPU", "GPU", "rdma"].map(|resource| total(&node, resource)), ["96", "3", "4"]);
    assert_ne!(total(&node, "memory"), "");
    assert_eq!([&node["type"], &node["address"], &node["labels"]["zone"]], ["big", "10.0.0.7", "a"]);
}

#[test]
fn bad_flags_are_refused_before_any_server_is_asked() {
    for (flags, cause) in
        [("--resources GPU=0.5", "whole"), ("--resources memory=512m", "512m"), ("--label zone", "zone")]
    {
        let stderr = Site::new().run(&format!("agent {flags}")).expect(2).stderr;
        assert!(stderr.contains(cause), "{stderr}");
    }
}

#[test]
fn the_settings_file_says_where_the_server_is_unless_a_variable_does() {
    let site = Site::new();
    let _server = site.serve("");
    site.write("here.yaml", format!("{{name: m, server: '{}'}}", site.address));
    let _agent = site.spawn(site.command("agent --config here.yaml").env_remove("STOOK_SERVER"));
    site.write("elsewhere.yaml", format!("{{name: n, server: '{}'}}", crate::support::free_address()));
    let _other = site.start("agent --config elsewhere.yaml");
    await_node(&site, "m", |_| true);
    await_node(&site, "n", |_| true);
}
