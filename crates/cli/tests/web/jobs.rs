use serde_json::json;

use crate::{HOSTILE, Web, between, chromium::Browser, support::Done};

#[test]
fn a_jobs_page_shows_its_ranks_and_its_latest_output_as_text() {
    let web = Web::start("--agent --work-dir work");
    let script = r#"seq 200000; printf '10%%\r\033]0;title\007\033[32m100%%\033[0m\n%s\n' "$0"; until [ -e go ]; do sleep 0.05; done; echo bye; exit 3"#;
    Done::of(web.site.command("run --detach --name g --env KEY=sesame -- sh -c").args([script, HOSTILE]), "").expect(0);
    let page = web.await_page("/group?group=g", "200000\n100%\n&#60;img");
    let output = between(&page, "<pre>", "</pre>")[0];
    assert!(output.lines().count() == 200 && !page.contains("<img src=x") && !page.contains("sesame"), "{page}");
    assert!(page.contains(">Running<") && page.contains("<dd>sh -c &#39;seq 200000"), "{page}");
    assert!(web.page("/metrics").contains("stook_jobs{state=\"running\"} 1"));

    web.site.write("go", "");
    let page = web.await_page("/group?group=g", ">Failed<");
    assert!(page.contains("exited with 3") && page.contains("Last lines of rank 0"), "{page}");
    assert!(between(&page, "<pre>", "</pre>").iter().all(|text| text.ends_with("bye")), "{page}");
    let metrics = web.page("/metrics");
    for line in
        ["jobs_ended_total{outcome=\"failed\"} 1", "setbacks_total{outcome=\"failed\"} 1", "{state=\"ready\"} 1"]
    {
        assert!(metrics.contains(line), "{line}");
    }
}

fn submit(web: &Web, flags: &str, script: &str) {
    Done::of(web.site.command(&format!("run --detach {flags} -- sh -c")).arg(script), "").expect(0);
}

#[test]
fn on_a_phone_a_jobs_output_arrives_and_nothing_is_off_the_screen() {
    let Some(browser) = Browser::open() else { return };
    let web = Web::start("--agent --work-dir work --resources CPU=2");
    let script =
        "printf %0300d 1; echo; [ $STOOK_ATTEMPT = 2 ] || exit 1; until [ -e go ]; do sleep 0.05; done; echo bye";
    submit(&web, "--name finetune-llama-3-70b-instruct --count 2 --retries 1", script);
    browser.be_a_phone();
    browser.go(&format!("{}/group?group=pg-1", web.origin));
    browser.await_true("$('#attempts tr:nth-child(2)') !== null && $('#output pre') !== null");
    assert_eq!(browser.off_the_phone(), json!([]));
    web.site.write("go", "");
    browser.await_true("$('#output pre')?.innerText.endsWith('bye') && $('h1 .badge').innerText === 'Succeeded'");
    assert_eq!(browser.complaints(), json!([]));
}

#[test]
fn an_arrays_members_go_by_its_name_and_jobs_outside_the_queue_are_not_missed() {
    let Some(browser) = Browser::open() else { return };
    let web = Web::start("--agent --work-dir work --resources CPU=1");
    submit(&web, "--name sweep --array 1-4", "case $STOOK_ARRAY_INDEX in 1) ;; 2) exit 1;; *) exec sleep 600;; esac");
    submit(&web, "--name report --after sweep", "echo summary");
    web.await_page("/groups", "1 of 4 succeeded, 1 failed, 1 running");
    web.await_page("/groups", "report");
    browser.be_a_phone();
    let found = |path: &str, selector: &str| {
        browser.go(&format!("{}{path}", web.origin));
        assert_eq!(browser.off_the_phone(), json!([]), "{path}");
        browser.texts(selector)
    };
    assert_eq!(found("/", "#waiting h3 a"), json!(["sweep[4]"]));
    assert_eq!(found("/queue", "h3 a, #gone .item > :not(.end)"), json!(["sweep[4]", "report", "Waiting"]));
    assert_eq!(found("/queue?q=sweep", "h3 a, #gone"), json!(["sweep[4]"]));
    assert_eq!(found("/groups?state=running", "td a"), json!(["sweep"]));
    assert_eq!(found("/groups?q=summary", "td a"), json!(["report"]));
    let members = found("/group?group=sweep", "#members th a, #members .badge, #bundles");
    assert_eq!(members, json!(["2", "Failed", "3", "Running", "4", "Waiting"]));
    browser.eval("$('#members th a').click()");
    browser.await_true("document.title.startsWith('sweep[2]')");
    web.site.ok("group remove sweep");
}
