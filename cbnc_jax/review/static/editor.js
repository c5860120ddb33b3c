// The photo in hand: zoom, and gestures that become marks, in pixels of the photo.

import { layers } from "./overlay.js";

const CLICK = 6; // A pointer that moves no further than this many pixels of the screen has clicked.
const colour = (keep) => (keep ? "#2ecc71" : "#ff4d4d");

export class Editor {
  tool = "keep";
  radius = 14;
  photo = null; // With the version of the mask that is on the screen.
  #layers = [];
  #view = { zoom: 1, x: 0.5, y: 0.5 };
  #gesture = null;
  #wanted = null;

  constructor(canvas, onMark) {
    this.canvas = canvas;
    this.onMark = onMark;
    new ResizeObserver(() => this.draw()).observe(canvas);
    canvas.oncontextmenu = (event) => event.preventDefault();
    canvas.onpointerdown = (event) => this.#start(event);
    canvas.onpointermove = (event) => this.#move(event);
    canvas.onpointerup = () => this.#end();
    canvas.onpointercancel = () => (this.#gesture = null);
    canvas.onwheel = (event) => {
      event.preventDefault();
      if (this.photo) this.zoom(Math.exp(-event.deltaY / 400), this.#place(event));
    };
  }

  async show(photo) {
    this.#wanted = photo;
    const isSame = photo.id === this.photo?.id;
    const loaded = isSame && photo.mask === this.photo.mask ? this.#layers : await layers(photo, "large");
    if (this.#wanted !== photo) return;
    if (photo.id !== this.photo?.id) this.#view = { zoom: 1, x: 0.5, y: 0.5 };
    [this.photo, this.#layers] = [photo, loaded];
    Object.assign(this.canvas.dataset, { photo: photo.id, mask: photo.mask });
    this.draw();
  }

  // The point `about` stays where it is.
  zoom(factor, about) {
    const view = this.#view;
    const zoom = Math.min(40, Math.max(1, view.zoom * factor));
    if (about) {
      const [x, y] = [about[0] / this.photo.width, about[1] / this.photo.height];
      [view.x, view.y] = [x + ((view.x - x) * view.zoom) / zoom, y + ((view.y - y) * view.zoom) / zoom];
    }
    this.#view = zoom === 1 ? { zoom, x: 0.5, y: 0.5 } : { ...view, zoom };
    this.draw();
  }

  draw() {
    if (!this.photo) return;
    const { canvas, photo } = this;
    [canvas.width, canvas.height] = [canvas.clientWidth * devicePixelRatio, canvas.clientHeight * devicePixelRatio];
    const context = canvas.getContext("2d");
    const { scale, left, top } = this.#frame();
    context.scale(devicePixelRatio, devicePixelRatio);
    context.transform(scale, 0, 0, scale, left, top);
    for (const layer of this.#layers) context.drawImage(layer, 0, 0, photo.width, photo.height);
    context.lineCap = context.lineJoin = "round";
    const drawing = this.#gesture && this.#mark(this.#gesture);
    for (const mark of [...photo.marks.filter((mark) => !mark.stroke), ...(drawing ? [drawing] : [])]) {
      context.beginPath();
      context.strokeStyle = context.fillStyle = colour(mark.keep);
      context.lineWidth = mark.stroke ? 2 * mark.radius : 2 / scale;
      if (mark.point) {
        context.arc(...mark.point, 5 / scale, 0, 2 * Math.PI);
        context.fill();
        context.strokeStyle = "white";
      } else if (mark.box) {
        context.rect(mark.box[0], mark.box[1], mark.box[2] - mark.box[0], mark.box[3] - mark.box[1]);
      } else {
        context.globalAlpha = 0.6;
        for (const point of [mark.stroke[0], ...mark.stroke]) context.lineTo(...point);
      }
      context.stroke();
    }
  }

  #frame() {
    const { clientWidth: width, clientHeight: height } = this.canvas;
    const { photo } = this;
    const { zoom, x, y } = this.#view;
    const scale = zoom * Math.min(width / photo.width, height / photo.height);
    return { scale, left: width / 2 - x * photo.width * scale, top: height / 2 - y * photo.height * scale };
  }

  #place(event) {
    const { scale, left, top } = this.#frame();
    return [(event.offsetX - left) / scale, (event.offsetY - top) / scale];
  }

  #start(event) {
    if (!this.photo || !event.isPrimary) return;
    this.canvas.setPointerCapture(event.pointerId);
    const isOpposite = event.button === 2 || event.shiftKey;
    this.#gesture = {
      photo: this.photo,
      tool: event.button === 1 ? "move" : this.tool,
      keep: ["keep", "brush"].includes(this.tool) !== isOpposite,
      points: [this.#place(event)],
    };
    this.draw();
  }

  #move(event) {
    const gesture = this.#gesture;
    if (!gesture || !event.isPrimary) return;
    const [x, y] = this.#place(event);
    if (gesture.tool === "move") {
      const within = (share) => Math.min(1, Math.max(0, share));
      this.#view.x = within(this.#view.x - (x - gesture.points[0][0]) / this.photo.width);
      this.#view.y = within(this.#view.y - (y - gesture.points[0][1]) / this.photo.height);
    } else gesture.points.push([x, y]);
    this.draw();
  }

  #end() {
    const gesture = this.#gesture;
    this.#gesture = null;
    const mark = gesture && this.#mark(gesture);
    if (mark) this.onMark(gesture.photo, mark);
  }

  #mark({ photo: { width, height }, tool, keep, points }) {
    const { scale } = this.#frame();
    const tenth = (value) => Math.round(10 * value) / 10;
    if (tool === "move") return null;
    if (tool === "brush" || tool === "erase") {
      return { stroke: points.map((point) => point.map(tenth)), radius: Math.min(this.radius / scale, width), keep };
    }
    const [[x, y], [farX, farY]] = [points[0], points.at(-1)];
    if (Math.hypot(farX - x, farY - y) * scale <= CLICK) {
      const isInside = x >= 0 && y >= 0 && x < width && y < height;
      return isInside ? { point: [Math.floor(x), Math.floor(y)], keep, adds: true } : null;
    }
    const box = [Math.min(x, farX), Math.min(y, farY), Math.max(x, farX), Math.max(y, farY)].map((value, axis) =>
      Math.round(Math.min(Math.max(value, 0), axis % 2 ? height : width)),
    );
    return box[0] < box[2] && box[1] < box[3] ? { box, keep } : null;
  }
}
