"use strict";
const PAGE_SIZE = 24;
const data = JSON.parse(document.getElementById("data").textContent);
const form = document.getElementById("filters");
const cards = document.getElementById("cards");
const moreButton = document.getElementById("more");
const viewer = document.getElementById("viewer");
const images = data.rows.map(([id, label, fold, group, duplicate, boxes, masks, exposed, scores], index) => (
  { id, label, fold, group: data.groups[group], duplicate, boxes, masks, exposed, scores, index }
));
let matches = [];
let openImage;

const formatCount = (count) => count.toLocaleString("en");
const getVariantIndex = () => data.variants.findIndex(({ name }) => name === form.elements.variant.value);
const getScore = (image, variant) => image.scores[variant] ?? null;
const getFindings = (image, variant) => ({
  exposed: image.exposed[variant] ?? 0,
  dropped: image.masks[variant] === null,
  duplicate: image.duplicate,
});

function describeImage(image) {
  return [image.label ? "positive" : "negative", image.group && `${data.group_column} ${image.group}`, data.folds[image.fold]].filter(Boolean).join(", ");
}

function describeScore(image, variant) {
  const score = getScore(image, variant);
  return score === null ? "" : `score ${score.toPrecision(4)}`;
}

function describeFindings(image, variant) {
  const { exposed, dropped, duplicate } = getFindings(image, variant);
  return [
    exposed && `${(100 * exposed).toFixed(1)}% of a box visible`,
    dropped && "excluded from this variant",
    duplicate && "duplicate image",
  ].filter(Boolean).join(", ");
}

function* iterateRectangles(corners) {
  for (let index = 0; index < corners.length; index += 4) yield corners.slice(index, index + 4);
}

function loadImage(source) {
  return new Promise((resolve) => Object.assign(new Image(), { onload: ({ target }) => resolve(target), src: source }));
}

// Masks are painted into the pixels, so that a saved or printed image is masked too.
async function renderPixels(image, variant) {
  const { original, overlays, replacements } = data.pictures[image.index];
  if (replacements[variant]) return replacements[variant];
  const picture = await loadImage(original);
  const canvas = Object.assign(document.createElement("canvas"), { width: picture.width, height: picture.height });
  const context = canvas.getContext("2d");
  context.drawImage(picture, 0, 0);
  const scale = picture.width / data.size;
  for (const [x0, y0, x1, y1] of iterateRectangles(image.masks[variant] || data.variants[variant].rectangles)) {
    const [left, top] = [Math.floor(x0 * scale), Math.floor(y0 * scale)];
    context.fillRect(left, top, Math.ceil(x1 * scale) - left, Math.ceil(y1 * scale) - top);
  }
  if (overlays[variant]) {
    context.globalCompositeOperation = "multiply";
    context.drawImage(await loadImage(overlays[variant]), 0, 0, canvas.width, canvas.height);
  }
  return canvas.toDataURL();
}

function drawPicture(frame, image, variant) {
  frame.replaceChildren();
  if (image.masks[variant] === null) {
    frame.append("Excluded");
    return;
  }
  if (data.pictures[image.index]) {
    const picture = frame.appendChild(new Image());
    picture.alt = `${image.id}, variant ${data.variants[variant].name}`;
    renderPixels(image, variant).then((source) => { picture.src = source; });
  } else {
    frame.append("No picture");
  }
  for (const corners of iterateRectangles(image.boxes)) {
    const [x0, y0, x1, y1] = corners.map((value) => (100 * value) / data.size);
    const outline = frame.appendChild(document.createElement("span"));
    outline.className = "box";
    outline.style.inset = `${y0}% ${100 - x1}% ${100 - y1}% ${x0}%`;
  }
}

function createCard(image, variant, title, details, onSelect) {
  const card = document.getElementById("card").content.firstElementChild.cloneNode(true);
  drawPicture(card.querySelector(".picture"), image, variant);
  card.querySelector(".name").textContent = title;
  card.querySelector(".score").textContent = describeScore(image, variant);
  card.querySelector(".details").textContent = details;
  card.querySelector(".findings").textContent = describeFindings(image, variant);
  card.addEventListener("click", onSelect);
  return card;
}

function showNextPage() {
  const start = cards.childElementCount;
  cards.append(...matches.slice(start, start + PAGE_SIZE).map((image) => (
    createCard(image, getVariantIndex(), image.id, describeImage(image), () => {
      showImage(image);
      saveState("pushState");
    })
  )));
  moreButton.hidden = cards.childElementCount === matches.length;
}

function showImage(image, selected = getVariantIndex()) {
  openImage = image;
  viewer.querySelector("h3").textContent = image.id;
  viewer.querySelector("header p").textContent = describeImage(image);
  const { name, description } = data.variants[selected];
  drawPicture(viewer.querySelector("figure .picture"), image, selected);
  viewer.querySelector("figcaption").textContent = [`${name}: ${description}`, describeScore(image, selected)].filter(Boolean).join("; ");
  const list = viewer.querySelector(".cards");
  list.replaceChildren(...data.variants.map((variant, index) => {
    const card = createCard(image, index, variant.name, "", () => {
      showImage(image, index);
      list.children[index].focus();
    });
    card.ariaPressed = index === selected;
    return card;
  }));
  if (!viewer.open) viewer.showModal();
}

function stepImage(offset) {
  const image = matches[matches.indexOf(openImage) + offset];
  if (!image) return;
  showImage(image);
  saveState("replaceState");
}

function getFilters(variant) {
  const { label, fold, group, finding, search } = Object.fromEntries(new FormData(form));
  const predicates = {
    label: label && ((image) => String(image.label) === label),
    fold: fold && ((image) => String(image.fold) === fold),
    group: group && ((image) => image.group === group),
    finding: finding && ((image) => getFindings(image, variant)[finding]),
    search: search.trim() && ((image) => image.id.toLowerCase().includes(search.trim().toLowerCase())),
  };
  return Object.entries(predicates).filter(([, predicate]) => predicate).map(([name, predicate]) => {
    const field = form.elements[name];
    const value = field.selectedOptions?.[0].text ?? field.value;
    return { predicate, description: `${field.labels[0].firstChild.textContent.trim()} “${value}”` };
  });
}

function getComparator(order, variant) {
  const byScore = (sign) => (a, b) => {
    const [first, second] = [getScore(a, variant), getScore(b, variant)];
    return (first === null) - (second === null) || sign * (first - second);
  };
  const byFindings = (a, b) => {
    const [first, second] = [getFindings(a, variant), getFindings(b, variant)];
    return second.exposed - first.exposed || second.dropped - first.dropped || second.duplicate - first.duplicate;
  };
  const byId = (a, b) => (a.id > b.id) - (a.id < b.id);
  return { highest: byScore(-1), lowest: byScore(1), findings: byFindings, id: byId }[order];
}

function describeMatches(filters, variant) {
  const { name } = data.variants[variant];
  if (!matches.length) {
    const unmatched = filters.filter(({ predicate }) => !images.some(predicate));
    const causes = (unmatched.length ? unmatched : filters).map(({ description }) => description);
    return `No image of ${name} matches ${causes.join(" together with ")}. Change or reset the filters.`;
  }
  const count = `${formatCount(matches.length)} of ${formatCount(images.length)} images`;
  const needsScores = ["highest", "lowest"].includes(form.elements.order.value);
  const isUnsorted = needsScores && matches.every((image) => getScore(image, variant) === null);
  return isUnsorted ? `${count}, unsorted: none has a score for ${name}` : count;
}

function applyFilters() {
  const variant = getVariantIndex();
  const filters = getFilters(variant);
  matches = images.filter((image) => filters.every(({ predicate }) => predicate(image)));
  matches.sort(getComparator(form.elements.order.value, variant));
  const count = document.getElementById("count");
  count.textContent = describeMatches(filters, variant);
  count.dataset.variant = data.variants[variant].name;
  cards.replaceChildren();
  showNextPage();
}

// The state is in the query string, because the fragment belongs to the section links.
function saveState(method) {
  const url = new URL(location);
  const entries = [...new FormData(form), ["image", openImage?.id]];
  url.search = new URLSearchParams(entries.filter(([, value]) => value));
  history[method](null, "", url);
}

function restoreState() {
  const parameters = new URLSearchParams(location.search);
  const previous = String([...new FormData(form)]);
  form.reset();
  for (const field of form.querySelectorAll("[name]")) {
    const value = parameters.get(field.name);
    const isValid = field.options ? [...field.options].some((option) => option.value === value) : value;
    if (isValid) field.value = value;
  }
  if (!cards.childElementCount || previous !== String([...new FormData(form)])) applyFilters();
  openImage = images.find(({ id }) => id === parameters.get("image"));
  if (openImage) showImage(openImage);
  else viewer.close();
}

form.addEventListener("input", ({ target }) => {
  applyFilters();
  saveState(target.name === "search" ? "replaceState" : "pushState");
});
form.addEventListener("submit", (event) => event.preventDefault());
document.getElementById("reset-filters").addEventListener("click", () => {
  form.reset();
  applyFilters();
  saveState("pushState");
});
moreButton.addEventListener("click", showNextPage);
document.getElementById("previous").addEventListener("click", () => stepImage(-1));
document.getElementById("next").addEventListener("click", () => stepImage(1));
document.getElementById("close").addEventListener("click", () => viewer.close());
viewer.addEventListener("close", () => {
  if (!openImage || viewer.open) return;
  openImage = undefined;
  saveState("replaceState");
});
document.addEventListener("keydown", ({ key, altKey, metaKey }) => {
  const offset = { ArrowLeft: -1, ArrowRight: 1 }[key];
  if (viewer.open && offset && !altKey && !metaKey) stepImage(offset);
});
addEventListener("popstate", restoreState);
restoreState();
