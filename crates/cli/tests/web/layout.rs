//! Small screens, long names and large clusters.

use serde_json::json;

use crate::{
    Web,
    chromium::{Browser, ENTER, RIGHT, TAB},
};

#[test]
fn on_a_phone_nothing_is_off_the_screen_and_long_names_can_be_told_apart() {
    let Some(browser) = Browser::open() else { return };
    let mut web = Web::start("");
    let name = |host| format!("ip-10-0-1-{host}.us-west-2.compute.internal");
    let node = |host| json!({"name": name(host), "resources": {"GPU": 8, "CPU": 96, "memory": "768GiB"}});
    web.report(json!([node(23), node(24)]));
    for count in [2, 100] {
        let bundles = json!([{"resources": {"GPU": 1, "CPU": 8}, "count": count}]);
        web.create(json!({"name": format!("pretrain-llama-{count}"), "namespace": "research", "bundles": bundles}));
    }
    web.await_page("/groups", "pg-2");
    web.await_page("/nodes", "1-24");
    browser.be_a_phone();
    let node_page = format!("/node?node={}", name(23));
    for path in ["/", "/queue", "/group?group=pg-1", "/history", "/shares", &node_page, "/groups", "/nodes"] {
        browser.go(&format!("{}{path}", web.origin));
        assert_eq!(browser.off_the_phone(), json!([]), "{path}");
        let broken =
            "[...document.querySelectorAll('td a[href^=group]')].filter((it) => it.getClientRects().length > 1)";
        assert_eq!(browser.eval(&format!("{broken}.length")), 0, "{path}");
    }
    assert_eq!(browser.texts(".name"), json!(["ip-10-0-1-23…", "ip-10-0-1-24…"]));
}

#[test]
fn an_opened_block_is_in_view_and_one_tab_away() {
    let Some(browser) = Browser::open() else { return };
    let mut web = Web::start("");
    web.report(json!([{"name": "n", "count": 3000, "resources": {"GPU": 1}}]));
    web.await_page("/nodes", "n-2900 to n-2999");
    browser.be_a_phone();
    browser.go(&format!("{}/nodes", web.origin));
    browser.eval("$('form button').focus()");
    browser.press(&format!("{TAB}{TAB}"));
    assert_eq!(browser.eval("focus.innerText.split('\\n')[0]"), "n-0", "all the blocks are one stop");

    browser.eval("$('.blocks a').focus()");
    browser.press(&format!("{RIGHT}{RIGHT}{ENTER}"));
    browser.await_true("location.search === '?page=3' && $('.tile').getBoundingClientRect().bottom < innerHeight");
    browser.press(TAB);
    assert_eq!(browser.eval("focus.innerText.split('\\n')[0]"), "n-200");
}
