// The text on a page that overlaps other text, is cut off, or needs scrolling sideways.
// Each line of text is a polygon, because a plot's labels may be slanted. Its top and bottom are leading.
() => {
  const boxes = [], faults = [], width = document.documentElement.clientWidth;
  const corners = ({ x, y, width, height }, matrix) =>
    [[0, 0.2], [1, 0.2], [1, 0.8], [0, 0.8]].map(([across, down]) =>
      new DOMPoint(x + 0.5 + across * (width - 1), y + down * height).matrixTransform(matrix));
  const walker = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT), range = new Range();
  while (walker.nextNode()) {
    const parent = walker.currentNode.parentElement, text = walker.currentNode.data.trim();
    if (!text || !parent.checkVisibility({ visibilityProperty: true })) continue;
    range.selectNode(walker.currentNode);
    const plot = parent.closest("svg"), frame = (plot ?? parent.closest("td, th") ?? document.body).getBoundingClientRect();
    const shapes = plot ? [corners(parent.getBBox(), parent.getScreenCTM())]
      : [...range.getClientRects()].filter((each) => each.width > 1).map((each) => corners(each, new DOMMatrix()));
    for (const points of shapes) {
      const ys = points.map((each) => each.y);
      boxes.push({ text, points, top: Math.min(...ys), bottom: Math.max(...ys) });
      const isOut = ({ x, y }) => x < frame.left - 2 || x > frame.right + 2 || y < frame.top - 2 || y > frame.bottom + 2;
      if (points.some(isOut) && !parent.closest("pre")) faults.push(`cut off: ${text}`);
    }
  }
  const separates = (own, other) => own.some((from, i) => {
    const to = own[(i + 1) % 4];
    return other.every(({ x, y }) => (to.x - from.x) * (y - from.y) - (to.y - from.y) * (x - from.x) <= 0);
  });
  boxes.sort((a, b) => a.top - b.top).forEach((a, i) => {
    for (let j = i + 1, b; (b = boxes[j]) && b.top < a.bottom; j++) {
      if (!separates(a.points, b.points) && !separates(b.points, a.points)) faults.push(`overlap: ${a.text} | ${b.text}`);
    }
  });
  if (document.documentElement.scrollWidth > width) faults.push("the page scrolls sideways");
  for (const each of document.querySelectorAll("body *:not(svg, svg *, input, select)")) {
    if (getComputedStyle(each).overflowX !== "visible" && each.scrollWidth > each.clientWidth) faults.push(`scrolls: ${each.tagName}`);
  }
  return [...new Set(faults)];
}
