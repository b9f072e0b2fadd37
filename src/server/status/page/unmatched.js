// Lists the descriptors that no limit applied to, grouped by their keys.

import { get } from "./client.js";
import { button, code, element, key, note } from "./dom.js";
import { callerButton } from "./explain.js";
import { counted, number, shortened } from "./format.js";
import { drawRows, ListSize, tally } from "./lists.js";
import { draw } from "./patch.js";
import { pollSection } from "./poll.js";
import { scope } from "./state.js";

/** @import { UnmatchedGroup, UnmatchedList } from "./types.js" */

const size = new ListSize(5, 20, 100);

/** @type {?{domain: string, keys: string, size: ListSize}} The group whose descriptors are listed. */
let opened = null;

/** @param {UnmatchedGroup} group */
const isOpen = ({ domain, keys }) => opened?.domain === domain && opened.keys === keys;

/** @param {UnmatchedList} members */
function memberList({ descriptors, matching }) {
  const rows = descriptors.map((it) => element("li", key(it.descriptor), tally(callerButton(it), number(it.calls))));
  return element("div.members", element("ul.ranked", ...rows), opened?.size.button(matching, refresh));
}

/** @param {UnmatchedGroup} group @param {?UnmatchedList} members */
function row(group, members) {
  const { domain, keys, calls, descriptors, example, summary } = group;
  const toggle = () => {
    opened = isOpen(group) ? null : { domain, keys, size: new ListSize(10, 100) };
    void refresh();
  };
  const label = `${isOpen(group) ? "Hide" : "List"} the descriptors`;
  return element(
    "li",
    key(domain, keys),
    tally(
      element("span", keys ? code(shortened(keys)) : "no keys", element("span.quiet", ` in ${shortened(domain)}`)),
      number(calls),
    ),
    note(summary),
    descriptors > 1
      ? button("link", toggle, { "aria-expanded": String(isOpen(group)) }, label)
      : callerButton({ domain, descriptor: example }),
    descriptors > 1 && isOpen(group) && members && memberList(members),
  );
}

const refresh = pollSection("unmatched", {
  load: () =>
    Promise.all([
      get("unmatched", { ...scope(), top: size.rows }),
      opened && get("unmatched", { ...scope(), domain: opened.domain, keys: opened.keys, top: opened.size.rows }),
    ]),
  /** @param {[UnmatchedList, ?UnmatchedList]} answers */
  show([{ total, groups, matching_groups }, members]) {
    const rows = groups.map((group) => row(group, members));
    drawRows("unmatched", rows, "None in the last 5 minutes");
    draw("unmatched-count", total > 0 && `${counted(total, "call")} in the last 5 minutes, by keys`);
    draw("unmatched-more", size.button(matching_groups, refresh));
  },
});
