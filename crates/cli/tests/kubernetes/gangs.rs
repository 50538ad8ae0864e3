//! Gangs as people declare them.

use itertools::Itertools;
use serde_json::{Value, json};

use crate::{
    objects::*,
    plane::{Plane, pause, plane},
    support::eventually,
};

fn await_phase(plane: &Plane, path: &str, phase: &str) {
    eventually(&format!("{path} is {phase}"), || plane.get(path)["status"]["phase"] == phase);
}

#[test]
fn each_kind_of_gang_waits_for_all_its_pods_and_its_pod_group() {
    let plane = plane!();
    let _stook = plane.serve(nodes(2));
    let lws = json!({"leaderworkerset.sigs.k8s.io/group-key": "abc", "leaderworkerset.sigs.k8s.io/worker-index": "1"});
    let kinds = [
        ("own", json!({"annotations": {"stook/gang": "own", "stook/gang-size": "3"}})),
        ("plugins", json!({"labels": {"scheduling.x-k8s.io/pod-group": "pg-1"}})),
        ("volcano", json!({"annotations": {"scheduling.k8s.io/group-name": "pg-1"}})),
        (
            "kueue",
            json!({"labels": {"kueue.x-k8s.io/pod-group-name": "k"}, "annotations": {"kueue.x-k8s.io/pod-group-total-count": "3"}}),
        ),
        ("lws", json!({"labels": lws, "annotations": {"leaderworkerset.sigs.k8s.io/size": "3"}})),
    ];
    for (name, metadata) in &kinds {
        plane.add(each(pods(name, 2, 1), json!({"metadata": metadata})));
    }
    plane.await_told("plugins-0", "there is no PodGroup `pg-1`");
    let paths = [("scheduling.x-k8s.io", "v1alpha1"), ("scheduling.volcano.sh", "v1beta1")].map(|(group, version)| {
        let path = plane.define_pod_groups(group, version);
        plane.create(&path, pod_group(&format!("{group}/{version}"), "pg-1", json!({"minMember": 3})));
        plane.create(&path, pod_group(&format!("{group}/{version}"), "odd", json!({"minMember": "many"})));
        path
    });
    for (name, metadata) in &kinds {
        plane.await_told(&format!("{name}-0"), "needs 3 pods and has 2");
        plane.add([pod(&format!("{name}-2"), 1).with(json!({"metadata": metadata}))]);
        plane.await_bound(name, 3);
    }
    await_phase(&plane, &format!("{}/pg-1", paths[0]), "Scheduling");
    await_phase(&plane, &format!("{}/pg-1", paths[1]), "Running");
    for (pods, group) in [("Running", "Running"), ("Succeeded", "Finished")] {
        (0..3).for_each(|index| plane.set_phase(&format!("plugins-{index}"), pods));
        await_phase(&plane, &format!("{}/pg-1", paths[0]), group);
    }
    plane.add([pod("odd", 1).labelled(json!({"scheduling.x-k8s.io/pod-group": "odd"}))]);
    plane.await_told("odd", "its spec cannot be read");

    // A Volcano Job has no pods until its PodGroup is in the queue, and may need some of each task.
    let tasks = json!({"minMember": 2, "minTaskMember": {"ps": 1}});
    plane.create(&paths[1], pod_group("scheduling.volcano.sh/v1beta1", "job", tasks));
    await_phase(&plane, &format!("{}/job", paths[1]), "Inqueue");
    let task = |name: &str| json!({"metadata": {"annotations": {"scheduling.k8s.io/group-name": "job", "volcano.sh/task-spec": name}}});
    plane.add(each(pods("job-worker", 2, 0), task("worker")));
    plane.await_told("job-worker-0", "1 more of the task `ps`");
    plane.add([pod("job-ps", 0).with(task("ps"))]);
    plane.await_bound("job", 3);
    // It lists each task in full even where fewer pods will do.
    let elastic = json!({"minMember": 2, "minTaskMember": {"worker": 4}});
    plane.create(&paths[1], pod_group("scheduling.volcano.sh/v1beta1", "few", elastic));
    let worker = task("worker").noted(json!({"scheduling.k8s.io/group-name": "few"}));
    plane.add(each(pods("few", 2, 0), worker));
    plane.await_bound("few", 2);
}

#[test]
fn a_jobs_pods_are_a_gang_in_the_order_of_their_indices() {
    let mut plane = plane!();
    plane.start_controllers("job");
    let _stook = plane.serve(zoned("abbbbbb"));
    let template = pod("", 4)
        .noted(json!({"stook/gang-size": "12", "stook/within": "zone"}))
        .spec(json!({"restartPolicy": "Never"}));
    let job = json!({"completions": 12, "parallelism": 12, "completionMode": "Indexed", "template": template});
    plane.create("/apis/batch/v1/namespaces/default/jobs", named("train").spec(job));
    plane.await_bound("train", 12);
    let by_index = (0..12).flat_map(|index| plane.hosts(&format!("train-{index}-")).into_values()).collect_vec();
    assert_eq!(by_index, (1..=6).flat_map(|at| [format!("b{at}"), format!("b{at}")]).collect_vec());
    assert!(plane.site.ok("group get train").contains("train-0-"));
}

#[test]
fn further_pods_and_replacements_join_their_gang_under_its_rules() {
    let plane = plane!();
    let _stook = plane.serve(zoned("aaabbbbb"));
    let joiner = |index| member("g", index, 2, 8).noted(json!({"stook/within": "zone"}));
    plane.add((0..4).map(joiner));
    assert_eq!(zones(plane.await_bound("g", 3)), "aaa");
    plane.await_told("g-3", "The rest of gang `g`");
    plane.set_phase("g-0", "Failed");
    assert_eq!(zones(plane.await_bound("g", 4)), "aaaa");
    plane.set_phase("g-1", "Succeeded");
    plane.remove("g-2");
    plane.add([joiner(4)]);
    assert_eq!(zones(plane.await_bound("g-4", 1)), "a");
}

#[test]
fn a_leader_whose_workers_come_later_goes_ahead() {
    let plane = plane!();
    let _stook = plane.serve(nodes(3));
    let lws = |index: usize| {
        let labels = json!({"leaderworkerset.sigs.k8s.io/group-key": "abc", "leaderworkerset.sigs.k8s.io/worker-index": index.to_string()});
        pod(&format!("set-{index}"), 8).labelled(labels).noted(json!({"leaderworkerset.sigs.k8s.io/size": "3"}))
    };
    // An affinity of its own does not mean an exclusive topology.
    let near = json!({"affinity": {"podAffinity": term("set", HOST)}});
    plane.add([lws(0).labelled(json!({"app": "set"})).spec(near)]);
    plane.await_told("set-0", "needs 3 pods");
    plane.await_bound("set", 1);
    plane.add([lws(1)]);
    plane.await_told("set-1", "needs 3 pods and has 2");
    plane.add([lws(2)]);
    plane.await_bound("set", 3);
}

#[test]
fn a_stateful_set_that_kueue_has_admitted_starts_pod_by_pod() {
    let plane = plane!();
    let _stook = plane.serve(nodes(1));
    let notes = json!({"kueue.x-k8s.io/pod-group-total-count": "3", "kueue.x-k8s.io/pod-group-fast-admission": "true"});
    for (index, pod) in pods("set", 3, 1).into_iter().enumerate() {
        plane.add([pod.labelled(json!({"kueue.x-k8s.io/pod-group-name": "set"})).noted(notes.clone())]);
        plane.await_bound("set", index + 1);
    }
}

#[test]
fn a_new_run_under_an_old_name_is_a_whole_gang_again() {
    let plane = plane!();
    let _stook = plane.serve(nodes(1));
    let runs = [("bare", json!({})), ("again", json!({})), ("monday", owned_by("mon")), ("tuesday", owned_by("tue"))];
    let of_run = |run: &str, index, owner: &Value| {
        member("g", index, 2, 1).with(named(&format!("{run}-{index}"))).with(owner.clone())
    };
    for (run, owner) in &runs {
        plane.add([of_run(run, 0, owner)]);
        plane.await_told(&format!("{run}-0"), "needs 2 pods and has 1");
        plane.add([of_run(run, 1, owner)]);
        plane.await_bound(run, 2);
        (0..2).for_each(|index| plane.set_phase(&format!("{run}-{index}"), "Succeeded"));
        eventually("the run is over", || plane.site.ok("group get g").contains("REMOVED"));
    }
    // A Job's last completion has nobody to wait for.
    plane.add([of_run("tuesday", 2, &owned_by("tue"))]);
    plane.await_bound("tuesday", 3);
}

#[test]
fn a_pod_is_replaced_after_another_job_of_its_gang_has_succeeded() {
    let plane = plane!();
    let _stook = plane.serve(nodes(1));
    let of = |job: &str, index| member("g", index, 3, 1).with(owned_by(job));
    plane.add([of("first", 0), of("second", 1), of("second", 2)]);
    plane.await_bound("g", 3);
    plane.set_phase("g-0", "Succeeded");
    plane.remove("g-2");
    plane.add([of("second", 2).with(named("again"))]);
    plane.await_bound("again", 1);
}

#[test]
fn many_further_pods_take_all_the_room_that_there_is() {
    let plane = plane!();
    plane.add((0..100).map(|index| member("g", index, 2, 1)));
    let _stook = plane.serve(nodes(11));
    plane.await_bound("g", 88);
    plane.add(pods("cpu", 1, 0));
    plane.await_bound("cpu", 1);
    let grew = plane.site.ok("events").matches("GREW").count();
    assert!((1..30).contains(&grew), "it grew {grew} times");
}

#[test]
fn rules_between_the_pods_of_one_gang_hold() {
    let plane = plane!();
    let _stook = plane.serve(zoned("aabbcc"));
    let ruled = |name: &str, size, spec: Value| {
        plane.add(each(gang(name, size, 0), json!({"metadata": {"labels": {"app": name}}, "spec": spec})));
    };
    ruled("apart", 3, json!({"affinity": {"podAntiAffinity": term("apart", "zone")}}));
    assert_eq!(zones(plane.await_bound("apart", 3)), "abc");
    ruled("many", 4, json!({"affinity": {"podAntiAffinity": term("many", "zone")}}));
    plane.await_told("many-0", "4 values of `zone`");
    ruled("near", 2, json!({"affinity": {"podAffinity": term("near", "zone"), "podAntiAffinity": term("near", HOST)}}));
    let near = plane.await_bound("near", 2);
    assert!(near[0] != near[1] && near[0][..1] == near[1][..1], "{near:?}");
    plane.add(each(gang("even", 9, 0), even("even")));
    assert_eq!(zones(plane.await_bound("even", 9)), "aaabbbccc");
    let port = container("main", json!({})).with(json!({"ports": [{"containerPort": 80, "hostPort": 80}]}));
    ruled("port", 6, json!({"containers": [port]}));
    assert!(plane.await_bound("port", 6).iter().all_unique());

    // Only the workers keep apart, which no layout can say.
    let worker =
        json!({"metadata": {"labels": {"app": "w"}}, "spec": {"affinity": {"podAntiAffinity": term("w", HOST)}}});
    plane
        .add((0..6).map(|index| member("mixed", index, 6, 0).with(if index > 0 { worker.clone() } else { json!({}) })));
    assert!(plane.await_bound("mixed", 6)[1..].iter().all_unique());
}

#[test]
fn many_lone_pods_with_one_spread_are_each_placed_about_twice() {
    let plane = plane!();
    plane.add(each(pods("web", 60, 0), even("web")));
    let _stook = plane.serve(zoned("aabbcc"));
    assert_eq!(zones(plane.await_bound("web", 60)), ["a", "b", "c"].map(|zone| zone.repeat(20)).concat());
    let placed = plane.site.ok("events --limit 1000").matches("PLACED").count();
    assert!((60..=150).contains(&placed), "{placed} placements");
}

#[test]
fn each_job_of_a_set_gets_a_domain_that_is_large_enough() {
    let plane = plane!();
    let _stook = plane.serve(zoned("aabbcccddeeeefff"));
    plane.add(exclusive("set", 3, 3));
    let hosts = plane.await_bound("set", 9);
    assert_eq!(hosts.chunks(3).map(|job| zones(job.into())).sorted().collect_vec(), ["ccc", "eee", "fff"]);
}

#[test]
fn a_bad_object_leaves_its_own_pods_waiting_with_the_cause() {
    let plane = plane!();
    let crowded = node("crowded", 8).labelled((0..1100).map(|at| (format!("l{at}"), "x")).collect());
    let _stook = plane.serve(vec![node("n", 8), crowded, node("sliced", 400).spec(json!({"unschedulable": true}))]);
    let claim = json!({"resourceClaims": [{"name": "gpu", "resourceClaimName": "gpu"}]});
    let huge = json!({"containers": [container("main", json!({"memory": "7Ei"}))]});
    let cases = [
        (
            pod("", 1).noted(json!({"stook/gang": "a", "stook/gang-size": "two"})),
            "`stook/gang-size`, `two` is not a whole number",
        ),
        (pod("", 1).noted(json!({"stook/gang": "b"})), "add the annotation `stook/gang-size`"),
        (pod("", 1).noted(json!({"stook/gang": "c/\u{1b}", "stook/gang-size": "1"})), "cannot be the name of a gang"),
        (pod("", 1).noted(json!({"stook/gang-size": "2"})), "neither `stook/gang` nor a controller"),
        (pod("", 1).noted(json!({"stook/withn": "rack"})), "the nearest is `stook/within`"),
        (pod("", 1).noted(json!({"stook/within": "rack"})), "No node has the label `rack`"),
        (pod("", 1).noted(json!({"stook/max-runtime": "soon"})), "`soon` is not a duration"),
        (pod("", 1).noted(json!({"stook/preemptible": "no"})), "neither true nor false"),
        (pod("", 1).spec(claim), "resource claim (DRA)"),
        (pod("", 1).spec(huge), "memory"),
        (pod("", 200), "at most 128"),
        (member("d", 0, 2, 1), "disagree"),
        (member("d", 1, 3, 1), "disagree"),
        (pod("", 1).noted(json!({"stook/within": HOST})).with(owned_by("j")), "add the annotation `stook/gang-size`"),
    ];
    for (index, (pod, _)) in cases.iter().enumerate() {
        plane.add([pod.clone().with(named(&format!("bad-{index}")))]);
    }
    cases.iter().enumerate().for_each(|(index, (_, cause))| _ = plane.await_told(&format!("bad-{index}"), cause));
    for (group, cause) in [("d", "disagree"), ("bad-10", "at most 128")] {
        eventually("the group says why", || plane.site.run(&format!("group explain {group}")).stdout.contains(cause));
    }
    plane.add([pod("good", 1)]);
    assert_eq!(plane.await_bound("good", 1), ["n"]);
    plane.call("PATCH", &format!("{PODS}/bad-12"), json!({}).noted(json!({"stook/gang-size": "2"})));
    plane.await_bound("bad", 2);
}

#[test]
fn a_gated_member_holds_its_gang_back() {
    let plane = plane!();
    let _stook = plane.serve(nodes(2));
    plane.add([
        member("g", 0, 2, 1),
        member("g", 1, 2, 1).spec(json!({"schedulingGates": [{"name": "example.com/wait"}]})),
    ]);
    plane.await_told("g-0", "1 with a scheduling gate");
    pause();
    plane.call(
        "PATCH",
        &format!("{PODS}/g-1"),
        json!({"spec": {"schedulingGates": null, "nodeSelector": {HOST: "n1"}}}),
    );
    assert_eq!(plane.await_bound("g", 2)[1], "n1");
}
